rulebook: 1
name: accounts

facts:
  age:
    type: int
    means: The customer's age in years.
  product:
    type: Literal["savings", "credit", "junior"]
    means: The kind of account to open.

conclusions:
  may_open:
    type: bool
    means: The account may be opened.

rules:
  born: age >= 0
  adults:
    when: age >= 18
    check: may_open == (product != "junior")
    say: An adult may open any account but a junior one.
  minors:
    when: age < 18
    check: may_open == (product == "junior")
    say: Someone under 18 may open a junior account and no other.
