rulebook: 1
name: reagents

facts:
  toxicity:
    type: decimal
    means: The highest toxicity score among the reagents, from 0 to 1.
  fume_hood:
    type: bool
    means: The work is done in a fume hood.

conclusions:
  may_mix:
    type: bool
    means: The reagents may be mixed.

rules:
  scale: 0 <= toxicity <= 1
  too-toxic:
    when: toxicity > 0.8
    check: not may_mix
    say: Nothing that scores above 0.8 is mixed.
  ventilated:
    when: 0.5 < toxicity <= 0.8
    check: may_mix == fume_hood
    say: Above 0.5, mixing needs a fume hood.
  mild:
    when: toxicity <= 0.5
    check: may_mix
