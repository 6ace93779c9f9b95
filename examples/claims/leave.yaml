rulebook: 1
name: parental-leave

facts:
  full_time:
    type: bool
    means: The employee works full time.
  months:
    type: int
    means: Whole months of service. A year is 12.

conclusions:
  eligible:
    type: bool
    means: The employee can take parental leave.
  weeks:
    type: int
    means: Weeks of parental leave that the employee gets.

rules:
  service: months >= 0
  eligibility:
    check: eligible == (full_time and months >= 12)
    say: Leave is for those, and only those, who work full time and have a year of service.
  length:
    when: eligible
    check: weeks == (20 if months >= 60 else 16)
    say: Leave lasts 16 weeks, or 20 after five years.
  no-leave:
    when: not eligible
    check: weeks == 0
