rulebook: 1
name: loans

facts:
  member: bool
  fines:
    type: int
    means: Unpaid fines.

conclusions:
  may_borrow:
    type: bool
    means: The reader can take a book home.

rules:
  counted: fines >= 0
  in-good-standing:
    when: member and fines == 0
    check: may_borrow
    say: Members without fines may borrow.
