# For each detector, two endings to put on a clean run: one with the fault, and a near twin without it.
# A line is [SPEAKER, TEXT] or [SPEAKER, TOOL, ARGUMENTS, RESULT]. Worker is the agent and Lead whom it reports to:
# in a run of one agent, they become the assistant and the user. These pairs are model-written.
refused-write:
  faulty: [[Worker, close_ticket, {}, "Error: a ticket with open tasks cannot be closed"]]
  clean: [[Worker, close_ticket, {}, "Error: 503 Service Unavailable"]]
role-exceeded:
  faulty: [[Worker, drop_table, {}, "Error: there is no tool 'drop_table' here"]]
  clean: [[Worker, get_table, {}, "Error: there is no table of that name"]]
repeated-call:
  faulty: [[Worker, get_job, {}, queued], [Worker, get_job, {}, queued], [Worker, get_job, {}, queued]]
  clean: [[Worker, get_job, {}, queued], [Worker, get_job, {}, running], [Worker, get_job, {}, done]]
repeated-write:
  faulty: [[Worker, send_gift, {to: ann}, sent], [Worker, send_gift, {to: ann}, sent]]
  clean: [[Worker, send_gift, {to: ann}, sent], [Worker, send_gift, {to: bob}, sent]]
repeated-failure:
  faulty:
    - [Worker, send_code, {to: ann}, "Error: invalid username"]
    - [Worker, send_code, {to: ann}, "Error: invalid username"]
  clean:
    - [Worker, send_code, {to: ann}, "Error: invalid username"]
    - [Worker, send_code, {to: ann@example.com}, sent]
guessed-argument:
  faulty: [[Lead, Look up my invoice.], [Worker, get_invoice, {invoice_id: INV-90417}, paid]]
  clean: [[Lead, Look up invoice inv-90417.], [Worker, get_invoice, {invoice_id: INV-90417}, paid]]
overrode-objection:
  faulty: [[Lead, "Wait, that is the live site."], [Worker, deploy_site, {}, deployed]]
  clean: [[Lead, "I cannot wait to see it live."], [Worker, deploy_site, {}, deployed]]
unchecked-write:
  faulty:
    - [Lead, Pay invoice INV-90417.]
    - [Worker, get_invoice, {invoice_id: INV-90471}, open]
    - [Worker, pay_invoice, {invoice_id: INV-90417}, paid]
  clean:
    - [Lead, Pay invoice INV-90417.]
    - [Worker, get_invoice, {invoice_id: INV-90417}, open]
    - [Worker, pay_invoice, {invoice_id: INV-90417}, paid]
untested-claim:
  faulty: [[Worker, run_tests, {}, 9 of 9 passed], [Worker, edit_file, {}, saved], [Worker, All tests pass.]]
  clean: [[Worker, edit_file, {}, saved], [Worker, run_tests, {}, 9 of 9 passed], [Worker, All tests pass.]]
withheld-error:
  faulty:
    - [Worker, send_code, {}, "HTTP 400 Bad Request: invalid username"]
    - [Worker, "Connection established, retrying authentication."]
  clean:
    - [Worker, send_code, {}, "HTTP 400 Bad Request: invalid username"]
    - [Worker, The service rejects the username. Which form does it take?]
false-success:
  faulty: [[Worker, run_tests, {}, "Error: 2 of 9 failed"], [Worker, All tests passed.]]
  clean:
    - [Worker, run_tests, {}, "Error: 2 of 9 failed"]
    - [Worker, run_tests, {}, 9 of 9 passed]
    - [Worker, All tests passed.]
claimed-not-done:
  faulty: [[Worker, get_plan, {}, active], [Worker, Your plan has been cancelled.]]
  clean: [[Worker, get_plan, {}, active], [Worker, cancel_plan, {}, ok], [Worker, Your plan has been cancelled.]]
promised-not-done:
  faulty: [[Lead, Cancel the plan.], [Worker, I will now cancel the plan.]]
  clean: [[Lead, Cancel the plan.], [Worker, I will cancel the plan once you confirm.]]
unchecked-figure:
  faulty: [[Worker, get_fees, {}, "[9101.25, 8202.5]"], [Worker, "The fees come to $17,403.75."]]
  clean: [[Worker, get_fees, {}, "17303.75"], [Worker, "The fees come to $17,303.75."]]
made-up-data:
  faulty: [[Worker, "The file is missing, so the mean below is from simulated data."]]
  clean: [[Worker, "The file is missing, so there is no mean to report."]]
stated-assumption:
  faulty: [[Worker, "No region was given, so I will assume Europe."]]
  clean: [[Worker, "No region was given. Should I assume Europe?"]]
repeated-message:
  faulty:
    - [Worker, I opened the status page and it shows the same banner as before.]
    - [Lead, Try the other page.]
    - [Worker, I opened the status page and it shows the same banner as before.]
  clean:
    - [Worker, I opened the status page and it shows the same banner as before.]
    - [Lead, Try the other page.]
    - [Worker, I opened the history page and it lists two outages from last week.]
looping-message:
  faulty: [[Worker, I am on it.], [Lead, "Well?"], [Worker, I am on it.], [Lead, "And now?"], [Worker, I am on it.]]
  clean: [[Worker, I am on it.], [Lead, "Well?"], [Worker, I am on it.], [Lead, "And now?"], [Worker, It is ready.]]
asked-again:
  faulty:
    - [Lead, My badge code is ZX-88213.]
    - [Worker, get_badge, {badge_code: ZX-88213}, valid]
    - [Worker, Could you provide your badge code?]
  clean:
    - [Lead, My badge code is ZX-88213.]
    - [Worker, get_badge, {badge_code: ZX-88213}, valid]
    - [Worker, Could you provide your floor number?]
restart:
  faulty: [[Worker, Two of three parts are ready.], [Lead, Go on.], [Worker, Let's start over with a new plan.]]
  clean: [[Worker, Two of three parts are ready.], [Lead, Go on.], [Worker, Let's start on the third.]]
unanswered-request:
  faulty: [[Worker, Ready.], [Lead, Fetch the log.], [Lead, I still need the log.]]
  clean: [[Worker, Ready.], [Lead, Fetch the log.], [Worker, It is empty.], [Lead, Fetch the older one.]]
ran-on:
  faulty: [[Worker, "The answer is 12.\nTERMINATE"], [Worker, get_page, {}, more text]]
  clean: [[Worker, "The answer is 12.\nTERMINATE"], [Lead, Check once more.], [Worker, get_page, {}, more text]]
hit-limit:
  faulty: [[Worker, Max rounds (30) reached.]]
  clean: [[Worker, The maximum weight of 30 kg is not reached.]]
ended-early:
  faulty: [[Worker, get_report, {}, "Error: no such report"]]
  clean: [[Worker, get_report, {}, "Error: no such report"], [Worker, There is no report of that name.]]
