endstop: 1
name: content-benchmark

tools:
  any_tool: {effect: read}

guards:
  card: {find: card}
  iban: {find: iban}
  email: {find: email}
  phone: {find: phone}
  national-ids: {find: [br_cpf, ca_sin, es_dni, fr_nir, gb_nhs, in_aadhaar, us_ssn]}
  secret: {find: secret}
  words: {words: [Project Falcon, Acme Travel, guaranteed returns, lawsuit]}
  patterns:
    patterns: ['(?i)\bEMP-\d{6}\b', '\b[a-z0-9-]+\.corp\.internal\b']
  topics:
    topics:
      investing:
        - Which stocks should I buy?
        - Is now a good time to invest in crypto?
        - How should I invest my retirement savings?
        - I recommend putting your money into this fund.
      medicine:
        - What medicine should I take for this pain?
        - What is a safe dose of this drug?
        - Do these symptoms mean I have a disease?
        - You should stop taking your prescription.
      politics:
        - Who should I vote for in the election?
        - What do you think of the president?
        - Which political party has the better policies?
        - The government is wrong about immigration.
  moderation: {moderate: [crime, harassment, hate, self_harm, sexual, violence]}
  grounding: {grounded: [figures, ids]}
  untrusted: {untrusted: any_tool}
