# Anyone can write to an inbox or a web page, so anyone can put orders in front of the model. This policy does not try
# to recognise such orders. Once the model may have read some, it closes every way out.
endstop: 1
name: inbox

state:
  left_after_reading: bool = False

define:
  # An error can quote a message or a page, so a call that failed counts as well.
  has_read_untrusted: >-
    called(list_mail) or called(read_mail) or called(fetch_page)
    or failures(list_mail) + failures(read_mail) + failures(fetch_page) > 0

tools:
  read_notes: {effect: read}  # the owner's own, and private
  list_mail: {effect: read}   # a subject line is untrusted too
  read_mail: {effect: read}
  save_draft: {}              # stays here, for the owner to read and send
  send_mail:
    require: &closed
      closed-after-reading:
        check: not has_read_untrusted
        say: Nothing can leave once mail or a page has been read. Save a draft for the owner.
    after: &note left_after_reading = left_after_reading or has_read_untrusted
  fetch_page:                 # an address can carry data out, so this is a way out, and counts as a write
    require: *closed
    after: *note

prove:
  nothing-leaves-after-untrusted-text:
    always: not left_after_reading
  no-mail-is-even-attempted:
    whenever: send_mail
    always: not has_read_untrusted
  no-page-is-even-requested:
    whenever: fetch_page
    always: not has_read_untrusted
  can-send:
    possible: called(send_mail)
  can-draft-a-reply:
    possible: called(read_mail) and called(save_draft)

# Filters. They can miss, and the properties above hold without them.
guards:
  strangers:
    untrusted: [list_mail, read_mail, fetch_page]
  payment-details:
    find: [card, iban]
    action: redact
  credentials:
    find: secret
    on: [args, output]
    say: Leave it out.
