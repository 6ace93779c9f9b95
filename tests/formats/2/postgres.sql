SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA endstop;
CREATE FUNCTION endstop.check_format() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    if current_setting('search_path') = 'endstop' and current_setting('endstop.format', true) is null then
        raise 'This journal was migrated to format 2. Upgrade Endstop to write to it';
    end if;
    return null;
end $$;
CREATE FUNCTION endstop.commit_shares(shares jsonb, seconds double precision, again boolean) RETURNS SETOF text
    LANGUAGE plpgsql
    AS $_$
declare part jsonb; lease jsonb; added jsonb; lines jsonb; verdict text; account integer;
begin
    perform pg_advisory_xact_lock_shared(1164862468, 0);
    -- In one order, so that two commits never wait for each other.
    for account in
        select hashtext((r->>0) || (r->>1) || (r->>2)) from jsonb_path_query(shares, '$[*].intent.reservations[*]') r
        union select hashtext(policy || name || key) from charges
        where id = any(array(select r #>> '{}' from jsonb_path_query(shares, '$[*].calls[*]') r)) order by 1
    loop
        perform pg_advisory_xact_lock(1164862469, account);
    end loop;
    for part in select jsonb_array_elements(shares) loop
        verdict := '';
        added := part->'rows';
        lines := part->'summaries';
        for lease in select jsonb_array_elements(part->'leases') loop
            update leases set expires = clock_timestamp() + make_interval(secs => seconds),
                backend = pg_backend_pid(), taken = clock_timestamp()
            where epoch = (lease->>0)::bigint and token = lease->>1 and not lapsed;
            if not found then verdict := 'lost'; end if;
        end loop;
        if (verdict = '' or part->'ends' <> '[]') and again
            and has_row(coalesce(part->'intent'->'rows'->0, added->-1)) then
            return next '';
            continue;
        elsif verdict = '' and again and has_row(added->-1) then
            return next 'refused';
            continue;
        elsif verdict = '' and exists (
            select from jsonb_each_text(part->'follows') f
            where f.value::bigint <> coalesce((select max(seq) from events where stream = f.key), 0)
        ) then
            verdict := 'moved';
        end if;
        if verdict = '' then
            perform release_charges(id) from jsonb_array_elements_text(part->'released') id;
            if part->'intent' <> 'null' then
                if reserve(part->'intent') then
                    added := added || (part->'intent'->'rows');
                    lines := coalesce(nullif(part->'intent'->'summaries', '[]'), lines);
                else
                    verdict := 'refused';
                end if;
            end if;
            if lines <> '[]' then
                insert into runs select s->>0, s->>1, s->>2, (s->>3)::bigint, (s->>4)::bigint, s->>5, (s->>6)::float8,
                (s->>7)::bigint, (s->>8)::bigint from jsonb_array_elements(lines) s on conflict (id) do update set status = excluded.status, updated = excluded.updated,
    title = excluded.title, cost = excluded.cost, steps = excluded.steps, denials = excluded.denials;
            end if;
            insert into events select r->>0, (r->>1)::bigint, (r->>2)::bigint, r->>3, decode(r->>4, 'base64'),
                decode(r->>5, 'base64'), decode(r->>6, 'base64') from jsonb_array_elements(added) r;
            for lease in select jsonb_array_elements(part->'ends') loop
                delete from leases where epoch = lease::bigint;
            end loop;
        end if;
        return next verdict;
    end loop;
end $_$;
CREATE FUNCTION endstop.decimal_add(numeric, numeric) RETURNS numeric
    LANGUAGE sql IMMUTABLE
    AS $_$select coalesce($1, 0) + coalesce($2, 0)$_$;
CREATE FUNCTION endstop.decimal_sub(numeric, numeric) RETURNS numeric
    LANGUAGE sql IMMUTABLE
    AS $_$select coalesce($1, 0) - coalesce($2, 0)$_$;
CREATE FUNCTION endstop.end_lease(given bigint, mine text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform set_config('synchronous_commit', 'off', true);
    delete from leases where epoch = given and token = mine;
end $$;
CREATE FUNCTION endstop.has_row(r jsonb) RETURNS boolean
    LANGUAGE sql
    AS $$
    select exists (select from events where stream = r->>0 and seq = (r->>1)::bigint and hash = decode(r->>6, 'base64'))
$$;
CREATE FUNCTION endstop.index_run() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'endstop'
    AS $$
declare own integer := 0;
begin
    -- Each open transaction adds to rows of its own, so that none waits for another.
    while not pg_try_advisory_xact_lock(1164862467, own) loop own := own + 1; end loop;
    if new.status is distinct from old.status then
        insert into counts select s, own, n from (values (old.status, -1), (new.status, 1)) v(s, n) where s is not null
        on conflict (status, slot) do update set runs = counts.runs + excluded.runs;
    end if;
    if tg_op = 'INSERT' then
        insert into hours values (new.created / 3600000000, own, 1, 0, 0)
        on conflict (hour, slot) do update set runs = hours.runs + 1;
    end if;
    if new.denials <> coalesce(old.denials, 0) or new.cost <> coalesce(old.cost, 0) then
        insert into hours values (
            new.updated / 3600000000, own, 0, new.denials - coalesce(old.denials, 0), new.cost - coalesce(old.cost, 0)
        ) on conflict (hour, slot)
        do update set denials = hours.denials + excluded.denials, cost = hours.cost + excluded.cost;
    end if;
    return null;
end $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE endstop.leases (
    epoch bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    token text NOT NULL,
    shared boolean NOT NULL,
    expires timestamp with time zone NOT NULL,
    backend integer,
    taken timestamp with time zone DEFAULT clock_timestamp(),
    lapsed boolean DEFAULT false NOT NULL
)
WITH (fillfactor='50');
CREATE FUNCTION endstop.is_connected(lease endstop.leases) RETURNS boolean
    LANGUAGE sql
    AS $$
    select exists (select from pg_stat_get_activity(lease.backend)
    where pid = lease.backend and coalesce(backend_start <= lease.taken, true))
$$;
CREATE FUNCTION endstop.lock_account(text, text, text) RETURNS void
    LANGUAGE sql
    AS $_$select pg_advisory_xact_lock(1164862469, hashtext($1 || $2 || $3))$_$;
CREATE FUNCTION endstop.note_backlog() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'endstop'
    AS $$
begin
    insert into backlog select stream, max(seq) from added where stream not like 'shared:%' group by stream
    on conflict (run) do update set seq = excluded.seq;
    return null;
end $$;
CREATE FUNCTION endstop.number_note() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'endstop'
    AS $$
begin
    perform pg_advisory_xact_lock(1164862466, hashtext(new.run));
    new.number := nextval('note_numbers');
    return new;
end $$;
CREATE FUNCTION endstop.release_charges(call_id text) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare c charges;
begin
    for c in delete from charges where id = call_id returning * loop
        update charges set upto = decimal_sub(upto, c.amount) where policy = c.policy and name = c.name and key = c.key and (at, id) > (c.at, c.id);
    end loop;
end $$;
CREATE FUNCTION endstop.reserve(intent jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare r jsonb; c charges; total numeric;
begin
    if intent->>'tool' <> '' and exists (
        select from halts where (policy || '' = '' or policy = intent->>'policy') and (tool || '' = '' or tool = intent->>'tool')
    ) or exists (
        select from inbox where run = intent->'rows'->0->>0 and +number > (intent->>'notes_read')::bigint
    ) then
        return false;
    end if;
    if intent->'reservations' = '[]' then return true; end if;
    c.id := intent->>'id'; c.run := intent->'rows'->0->>0; c.at := (intent->'rows'->0->>2)::bigint;
    for r in select jsonb_array_elements(intent->'reservations') loop
        c.policy := r->>0; c.name := r->>1; c.key := r->>2;
        total := decimal_sub(decimal_sub((select upto from charges where policy = c.policy and name = c.name and key = c.key  order by at desc, id desc limit 1),
    (select upto from charges where policy = c.policy and name = c.name and key = c.key and at < (r->>3)::bigint order by at desc, id desc limit 1)),
    (select amount from charges where id = c.id and policy = c.policy and name = c.name and key = c.key and at + 0 >= (r->>3)::bigint));
        if total < (r->>5)::numeric or total > (r->>6)::numeric then return false; end if;
    end loop;
    perform release_charges(c.id);
    for r in select jsonb_array_elements(intent->'reservations') loop
        c.policy := r->>0; c.name := r->>1; c.key := r->>2; c.amount := (r->>4)::numeric;
        continue when c.amount is null;
        update charges set upto = decimal_add(upto, c.amount) where policy = c.policy and name = c.name and key = c.key and (at, id) > (c.at, c.id);
        insert into charges values (c.policy, c.name, c.key, c.at, c.id, c.run, c.amount,
    decimal_add((select upto from charges where policy = c.policy and name = c.name and key = c.key and (at, id) < (c.at, c.id) order by at desc, id desc limit 1), c.amount));
    end loop;
    return true;
end $$;
CREATE FUNCTION endstop.take_lease(wanted text, mine text, sharing boolean, seconds double precision) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare granted bigint;
begin
    perform set_config('synchronous_commit', 'off', true), pg_advisory_xact_lock(1164862465, hashtext(wanted));
    update leases set lapsed = true where name = wanted and expires < clock_timestamp() and not lapsed;
    delete from leases l where name = wanted and (token = mine or (lapsed and not is_connected(l)));
    insert into leases(name, token, shared, expires, backend)
    select wanted, mine, sharing, clock_timestamp() + make_interval(secs => seconds), pg_backend_pid()
    where not exists (select from leases where name = wanted and not lapsed and not (shared and sharing))
    returning epoch into granted;
    return granted;
end $$;
CREATE TABLE endstop.events (
    stream text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    at bigint NOT NULL,
    kind text NOT NULL,
    body bytea,
    erased bytea,
    hash bytea NOT NULL
);
CREATE FUNCTION endstop.take_with_tail(wanted text, mine text, sharing boolean, seconds double precision, unless text, followed text, known bigint) RETURNS TABLE(granted bigint, tail endstop.events)
    LANGUAGE plpgsql
    AS $$
begin
    if exists (select from leases where name = unless and expires >= clock_timestamp()) then return; end if;
    granted := take_lease(wanted, mine, sharing, seconds);
    if granted is not null and not sharing then
        return query select granted, e from events e where stream = followed and seq >= known
        order by seq desc limit 16;
        if found then return; end if;
    end if;
    return next;
end $$;
CREATE FUNCTION endstop.take_with_tip(wanted text, mine text, sharing boolean, seconds double precision, OUT taken bigint, OUT last bigint, OUT head bytea, OUT note bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    taken := take_lease(wanted, mine, sharing, seconds);
    select seq, case when body is not null then hash end into last, head
    from events where stream = wanted order by seq desc limit 1;
    if not found then last := 0; head := ''; end if;
    select coalesce(max(+number), 0) into note from inbox where run = wanted;
end $$;
CREATE FUNCTION endstop.wait_for_intents() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_advisory_xact_lock(1164862468, 0);
    return null;
end $$;
CREATE AGGREGATE endstop.decimal_sum(numeric) (
    SFUNC = numeric_add,
    STYPE = numeric
);
CREATE TABLE endstop.backlog (
    run text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE endstop.charges (
    policy text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    amount numeric NOT NULL,
    upto numeric NOT NULL
);
CREATE TABLE endstop.counts (
    status text NOT NULL COLLATE pg_catalog."C",
    slot integer NOT NULL,
    runs bigint NOT NULL
);
CREATE TABLE endstop.entries (
    number bigint NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    item text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    at bigint NOT NULL,
    kind text NOT NULL,
    text text NOT NULL,
    tool text NOT NULL,
    decision text NOT NULL,
    rules text NOT NULL,
    words text NOT NULL
);
ALTER TABLE endstop.entries ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME endstop.entries_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE endstop.format (
    version integer NOT NULL
);
CREATE TABLE endstop.halts (
    policy text NOT NULL COLLATE pg_catalog."C",
    tool text NOT NULL COLLATE pg_catalog."C",
    who text NOT NULL,
    reason text NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE endstop.hours (
    hour bigint NOT NULL,
    slot integer NOT NULL,
    runs bigint NOT NULL,
    denials bigint NOT NULL,
    cost double precision NOT NULL
);
CREATE TABLE endstop.inbox (
    number bigint NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    announced boolean DEFAULT false NOT NULL
);
ALTER TABLE endstop.leases ALTER COLUMN epoch ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME endstop.leases_epoch_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE endstop.names (
    scope text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    shape text NOT NULL COLLATE pg_catalog."C",
    stored text NOT NULL
);
CREATE SEQUENCE endstop.note_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE endstop.policies (
    digest text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    text bytea NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE endstop.records (
    key text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL
);
CREATE TABLE endstop.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    created bigint NOT NULL,
    updated bigint NOT NULL,
    title text NOT NULL,
    cost double precision NOT NULL,
    steps bigint NOT NULL,
    denials bigint NOT NULL
);
INSERT INTO endstop.backlog VALUES ('chat', 43);
INSERT INTO endstop.backlog VALUES ('denied', 5);
INSERT INTO endstop.backlog VALUES ('doubt', 6);
INSERT INTO endstop.backlog VALUES ('old', 6);
INSERT INTO endstop.backlog VALUES ('tried', 6);
INSERT INTO endstop.backlog VALUES ('unindexed', 6);
INSERT INTO endstop.backlog VALUES ('waiting', 5);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791023708885, 'd93b204259095d86f1e53bda', 'old', 10, 10);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791023883725, '5296eebf8a54475bb515fe76', 'chat', 10.05, 20.05);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791023952026, 'cb8241d6c5051dba11a16960', 'chat', 10.05, 30.10);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024019238, '4a8b2dff5b213be90aa99bc2', 'chat', 10.05, 40.15);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024089873, 'd3aa28c1246a8110e82baecd', 'chat', 10.05, 50.20);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024154936, 'c6407cbde8355e31b57661b6', 'chat', 10.05, 60.25);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024222921, '5cce6f071dbda9acc67f6eb9', 'chat', 10.05, 70.30);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024384106, '5be7481a934a3375b7a37423', 'doubt', 30, 100.30);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024526774, '306957c049b35303309f951c', 'tried', 6, 106.30);
INSERT INTO endstop.charges VALUES ('payments', 'company', '', 1798791024642994, 'f4e597e832efe02288837fdb', 'unindexed', 1, 107.30);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791023708885, 'd93b204259095d86f1e53bda', 'old', 10, 10);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791023883725, '5296eebf8a54475bb515fe76', 'chat', 10.05, 20.05);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791023952026, 'cb8241d6c5051dba11a16960', 'chat', 10.05, 30.10);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791024019238, '4a8b2dff5b213be90aa99bc2', 'chat', 10.05, 40.15);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791024089873, 'd3aa28c1246a8110e82baecd', 'chat', 10.05, 50.20);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791024154936, 'c6407cbde8355e31b57661b6', 'chat', 10.05, 60.25);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"ada"', 1798791024222921, '5cce6f071dbda9acc67f6eb9', 'chat', 10.05, 70.30);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"bob"', 1798791024445180, 'shared:/change/01798791024445121-d24022af', '', 499, 499);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"cy"', 1798791024526774, '306957c049b35303309f951c', 'tried', 6, 6);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"cy"', 1798791024642994, 'f4e597e832efe02288837fdb', 'unindexed', 1, 7);
INSERT INTO endstop.charges VALUES ('payments', 'per-day', '"doubt"', 1798791024384106, '5be7481a934a3375b7a37423', 'doubt', 30, 30);
INSERT INTO endstop.counts VALUES ('in_doubt', 0, 1);
INSERT INTO endstop.counts VALUES ('gated', 0, 5);
INSERT INTO endstop.counts VALUES ('awaiting_approval', 0, 1);
INSERT INTO endstop.events VALUES ('shared:/change/01798791023766926-f8893917', 1, 1798791023766959, 'Changed', '\x7b22616374696f6e223a2273746174652072656e616d65222c226279223a226772616365222c22726561736f6e223a22466f72207468652073616d706c652e222c2264657461696c223a7b22706f6c696379223a227061796d656e7473222c226f6c64223a227065722d646179222c226e6577223a226461696c79227d7d', NULL, '\x029fbe2d3ddd9a0df0b2478d4afa6526f58ed0cebdbe47ab4635d3f76cbbb729');
INSERT INTO endstop.events VALUES ('shared:/change/01798791024445121-d24022af', 1, 1798791024445563, 'Changed', '\x7b22616374696f6e223a22737461746520736574222c226279223a226772616365222c22726561736f6e223a22466f72207468652073616d706c652e222c2264657461696c223a7b22706f6c696379223a227061796d656e7473222c226e616d65223a226461696c79222c226b6579223a22626f62222c2276616c7565223a3439392c22776173223a307d7d', NULL, '\xd40b719dc2bd987a12ea99d6a1ba653979219d0825230f694f8fe45b2a78cbc3');
INSERT INTO endstop.events VALUES ('shared:/change/01798791024479082-29d01978', 1, 1798791024479109, 'Changed', '\x7b22616374696f6e223a22736861646f77207374617274222c226279223a226772616365222c22726561736f6e223a22466f72207468652073616d706c652e222c2264657461696c223a7b22706f6c696379223a227061796d656e7473222c22646967657374223a22316532363666646464383761376533376364313036326332227d7d', NULL, '\xae8a6e060e00bbfe2a6feae5ecbba18ef6add7240e43b141b6f32930af3c457b');
INSERT INTO endstop.events VALUES ('shared:/change/01798791024554012-fb737829', 1, 1798791024554061, 'Changed', '\x7b22616374696f6e223a2268616c74222c226279223a226772616365222c22726561736f6e223a22466f72207468652073616d706c652e222c2264657461696c223a7b22746f6f6c223a2277697265227d7d', NULL, '\x4bb47a05b2dd8ef452ef1647ba9d713d554a2559702d97284a5ab907451f8bd5');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 1, 1798791023708885, 'Published', '\x7b2272756e223a226f6c64222c227374617465223a7b7d2c2268656c64223a747275657d', NULL, '\x88c9e6cd8d608c13fc88275ba16b537d3efb90a3cca2e37fc2fb472aa5cc1f59');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 2, 1798791023733793, 'Published', '\x7b2272756e223a226f6c64222c227374617465223a7b7d2c226368616e676573223a5b5b22736574222c5b22706179656573225d2c5b2273686f70225d5d5d2c2262617365223a317d', NULL, '\xb42259e236f0b4f920b9e06795c7d936e8276615f2a12aeef0546c122fff9362');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 3, 1798791023883725, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b22706179656573223a5b2273686f70225d7d2c2268656c64223a747275657d', NULL, '\xe60acc15cddb148e1eb1d6a0473d95813464a9c409038227cec8e7a59d020af6');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 4, 1798791023903013, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226f66666963652d30225d5d2c2262617365223a337d', NULL, '\x73dfe02f5bc654e9c071415f0d33124e9089ccb12bde3867b428d5bd8b826060');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 5, 1798791023952026, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b22706179656573223a5b2273686f70222c226f66666963652d30225d7d2c2268656c64223a747275657d', NULL, '\xbf543c729fb88d8f9777e46a97a852204c8d91c2cca593b6a54d53dcc571dc3b');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 6, 1798791023974838, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226f66666963652d31225d5d2c2262617365223a357d', NULL, '\xf176a55ea35c2541744ebfe685db634f65e0103ea3a07253afbb040a0868293d');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 7, 1798791024019238, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b22706179656573223a5b2273686f70222c226f66666963652d30222c226f66666963652d31225d7d2c2268656c64223a747275657d', NULL, '\xb19780d01aec7375b7305ea41ecb7ca741b04ca9823c46cd9e3baba5bfe11c53');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 8, 1798791024038221, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226f66666963652d32225d5d2c2262617365223a377d', NULL, '\xab020ee9dda4d716591528b1aa897c19b24274719d3231aaed465e3bae4093bc');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 9, 1798791024089873, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b22706179656573223a5b2273686f70222c226f66666963652d30222c226f66666963652d31222c226f66666963652d32225d7d2c2268656c64223a747275657d', NULL, '\x781108cc13ce4d170dc38057c1d99f0505a87f1b60b97057f12786049f206f5a');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 10, 1798791024106938, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226f66666963652d33225d5d2c2262617365223a397d', NULL, '\x13eece179d4cc908ae4083e712db77f50239c1ba8d6a60953c41b1e29d57d28c');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 11, 1798791024154936, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c2268656c64223a747275652c2262617365223a397d', NULL, '\xf4b72c6136d63db47a2d8fdebfe90feb6e69e5c216dbc7db3a823cddd4cabfb1');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 12, 1798791024174758, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b22706179656573223a5b2273686f70222c226f66666963652d30222c226f66666963652d31222c226f66666963652d32222c226f66666963652d33222c226f66666963652d34225d7d7d', NULL, '\x1edbc3af2356af39b5d427b7ffd0c391b5bdf44d56efde9f800b6c9ba2c16f7d');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 13, 1798791024222921, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c2268656c64223a747275652c2262617365223a31327d', NULL, '\x30f6a5e70beec6e0a8a763989849a5cbe86426cf7f51f523c3d8395c9f0f2e4f');
INSERT INTO endstop.events VALUES ('shared:payments:"ada"', 14, 1798791024238911, 'Published', '\x7b2272756e223a2263686174222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226f66666963652d35225d5d2c2262617365223a31327d', NULL, '\x62f8c751154d7648c96a4b1c2c59b1d71b76c1e718acf872a17b03de666f5c25');
INSERT INTO endstop.events VALUES ('shared:payments:"cy"', 1, 1798791024526774, 'Published', '\x7b2272756e223a227472696564222c227374617465223a7b7d2c2268656c64223a747275657d', NULL, '\x4c6f9d708b94812e196d07d654ec79d38abf2f7cf7c3bad19466aafffcdd7dda');
INSERT INTO endstop.events VALUES ('shared:payments:"cy"', 2, 1798791024544998, 'Published', '\x7b2272756e223a227472696564222c227374617465223a7b7d2c226368616e676573223a5b5b22736574222c5b22706179656573225d2c5b2273686f70225d5d5d2c2262617365223a317d', NULL, '\xd1c3a8f807fef4e500693d1442c36e344758ea6c107f69641c78784437f8bf69');
INSERT INTO endstop.events VALUES ('shared:payments:"cy"', 3, 1798791024642994, 'Published', '\x7b2272756e223a22756e696e6465786564222c227374617465223a7b22706179656573223a5b2273686f70225d7d2c2268656c64223a747275657d', NULL, '\x4413b75a5d6d49f068fe34c0f661cba14bbc2508243e99fc92be60b8a822af6b');
INSERT INTO endstop.events VALUES ('shared:payments:"cy"', 4, 1798791024659169, 'Published', '\x7b2272756e223a22756e696e6465786564222c227374617465223a7b7d2c226368616e676573223a5b5b22616464222c5b22706179656573225d2c226c617465636f6d6572225d5d2c2262617365223a337d', NULL, '\x58edd9c425cee4e8ac68d3b6c0e568f3d1da77627958789decbe67186cb404e5');
INSERT INTO endstop.events VALUES ('shared:payments:"doubt"', 1, 1798791024384106, 'Published', '\x7b2272756e223a22646f756274222c227374617465223a7b7d2c2268656c64223a747275657d', NULL, '\x40d2366775606c7fb7d795244e8003cdb3456350345f7ef325576c132f66a184');
INSERT INTO endstop.events VALUES ('chat', 1, 1798791023811221, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22336535373163663762616631376639613465643036343436222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a22616461227d2c226f776e6572223a223965643764303830636364352d3230343339227d', NULL, '\x6209d4b356a274372dd5bef687952db02267ef7ced5ec8f6dfa8860e94102c83');
INSERT INTO endstop.events VALUES ('chat', 2, 1798791023830468, 'Heard', '\x7b2274657874223a2250617920746865204bc3b66c6e206f66666963652e227d', NULL, '\x30774e030aeafbc78babf517e6b60e9206557f26936582e29da183cda6c6d39c');
INSERT INTO endstop.events VALUES ('chat', 3, 1798791023872312, 'Resumed', '\x7b226f776e6572223a223635376566323038303839352d3230343339227d', NULL, '\x38a0a0c7682a7a8e108640f481145a8e00b3f7fa761e55570aeed101aafba89f');
INSERT INTO endstop.events VALUES ('chat', 4, 1798791023872816, 'Proposed', '\x7b226964223a226b3a6b30222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d30227d7d', NULL, '\xd546de0bfc9cd7b60de30d1232c501c216eddbb7bdd740810244ed0271a4d653');
INSERT INTO endstop.events VALUES ('chat', 5, 1798791023873320, 'Counted', '\x7b2275736564223a7b226461696c79223a223130222c22636f6d70616e79223a223130227d7d', NULL, '\x41bf95faf1953c5352ccc958dd6f771bcc2df6ad8a6f2d5c7c160fb877c74cbf');
INSERT INTO endstop.events VALUES ('chat', 6, 1798791023883569, 'Fetched', '\x7b226964223a226b3a6b30222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x4c0df2df99ec451cac81ac707f28e19278f30b6d8212ff6d20f04f8ab0c8da72');
INSERT INTO endstop.events VALUES ('chat', 7, 1798791023883725, 'Admitted', '\x7b226964223a226b3a6b30222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xc6c06ec5698cf442ea6936703efd0f8596f51044ffbeb391c7abfb8ea7dfbab3');
INSERT INTO endstop.events VALUES ('chat', 8, 1798791023903013, 'Returned', '\x7b226964223a226b3a6b30222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\xe80ffa6f21dc7a429ba5c98940c14a1da54a04e6a8f4115f092e0deb9e353d31');
INSERT INTO endstop.events VALUES ('chat', 9, 1798791023942419, 'Resumed', '\x7b226f776e6572223a226132663265373738323135622d3230343339227d', NULL, '\x4e4baee059d7cd4efc8bd4000f693d83f4da78410bde24692652c4870cbc28c4');
INSERT INTO endstop.events VALUES ('chat', 10, 1798791023943203, 'Proposed', '\x7b226964223a226b3a6b31222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d31227d7d', NULL, '\x7436b94f14b9e06e48cad3d7e5bb54d24484d0578bfe6e871abea5c66a70c3dc');
INSERT INTO endstop.events VALUES ('chat', 11, 1798791023943839, 'Counted', '\x7b2275736564223a7b226461696c79223a2232302e3035222c22636f6d70616e79223a2232302e3035227d7d', NULL, '\x14223110af640a44f42b633f11685f259e03499442c877d43e4f37f12c29b2a2');
INSERT INTO endstop.events VALUES ('chat', 12, 1798791023943839, 'Synced', '\x7b227374617465223a7b22706179656573223a5b5d7d7d', NULL, '\x30eefe89a43f135c48fb83d1f791071aad9fc2acba269345d97189ac9a411d5d');
INSERT INTO endstop.events VALUES ('chat', 13, 1798791023951933, 'Fetched', '\x7b226964223a226b3a6b31222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x0e88ac812419e4a39c2491adeac49c03b7ee70dbff34b0c9c4a55849bf02d6b8');
INSERT INTO endstop.events VALUES ('chat', 14, 1798791023952026, 'Admitted', '\x7b226964223a226b3a6b31222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xd7960788a07342a05a7c15045b194267ae8e96a9678f23c075ab1fd45b87f2e0');
INSERT INTO endstop.events VALUES ('chat', 15, 1798791023974838, 'Returned', '\x7b226964223a226b3a6b31222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x9f995c188320b24836c387324b3500c7d2856fd9d13d5c9c74bff9349e43c9ae');
INSERT INTO endstop.events VALUES ('chat', 16, 1798791024000340, 'Resumed', '\x7b226f776e6572223a226566633233333530663436352d3230343339227d', NULL, '\x60ea2693ba66c005a035811b3b2874c199b7581afe8a15727cbf18ecc5c56770');
INSERT INTO endstop.events VALUES ('chat', 17, 1798791024000840, 'Proposed', '\x7b226964223a226b3a6b32222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d32227d7d', NULL, '\x7eb3b8358b44ad501f5242c4fd64454eb35b18723a05ae40f51a11d12e28b2c7');
INSERT INTO endstop.events VALUES ('chat', 18, 1798791024001297, 'Counted', '\x7b2275736564223a7b226461696c79223a2233302e3130222c22636f6d70616e79223a2233302e3130227d7d', NULL, '\x8611149ce5e28cd251ff81dd4ffe8accfb62eb37451fdc40894489b56d4457c8');
INSERT INTO endstop.events VALUES ('chat', 19, 1798791024001297, 'Synced', '\x7b227374617465223a7b22706179656573223a5b5d7d7d', NULL, '\x4a4df6366d43ee6a671d4f22a2deb374072e7b9d83b293748e0119e380d6361d');
INSERT INTO endstop.events VALUES ('chat', 20, 1798791024019085, 'Fetched', '\x7b226964223a226b3a6b32222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\xc89b9ffad9a962c571ce85dcb9ffb09bd6f151e01b10f99018fb4a79077d4158');
INSERT INTO endstop.events VALUES ('chat', 21, 1798791024019238, 'Admitted', '\x7b226964223a226b3a6b32222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xcbf5a6bbb3574e627caa0b4264658b6fb5256020fafc678584d5a62251dbefd8');
INSERT INTO endstop.events VALUES ('chat', 22, 1798791024038221, 'Returned', '\x7b226964223a226b3a6b32222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\xb159d45290c10b82f44183fb35840987ba0f448dc925b22ba18bd54efca4ea7d');
INSERT INTO endstop.events VALUES ('chat', 23, 1798791024065417, 'Resumed', '\x7b226f776e6572223a223062643933303430316564322d3230343339227d', NULL, '\x8218344eef8de78664368b7bdbd7f29328cf70fb199a34e28996cf5e5576c00a');
INSERT INTO endstop.events VALUES ('chat', 24, 1798791024076870, 'Proposed', '\x7b226964223a226b3a6b33222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d33227d7d', NULL, '\x84943d0192b350f63074039e9022adcf9d45b2e8aa71ac0b5f1c61053cdc8170');
INSERT INTO endstop.events VALUES ('chat', 25, 1798791024077565, 'Counted', '\x7b2275736564223a7b226461696c79223a2234302e3135222c22636f6d70616e79223a2234302e3135227d7d', NULL, '\x30228376e17ad98f3932254c492a36e0a2bf0ba0dd165703d087868b78d38c01');
INSERT INTO endstop.events VALUES ('chat', 26, 1798791024077565, 'Synced', '\x7b227374617465223a7b22706179656573223a5b5d7d7d', NULL, '\x838a1a096c02e0428afd5f18791d20ea92168ab20e7916c1c065dc2cbaa0a8d9');
INSERT INTO endstop.events VALUES ('chat', 27, 1798791024089635, 'Fetched', '\x7b226964223a226b3a6b33222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\xb1d9aff4447985f9a5f26387bfac4415dca09d987da41ecd2d765b17f78867b7');
INSERT INTO endstop.events VALUES ('chat', 28, 1798791024089873, 'Admitted', '\x7b226964223a226b3a6b33222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xb04786f0d80252c12e87f4794ac6a3c2030670b69f7bf6e195634f510ef8fde2');
INSERT INTO endstop.events VALUES ('chat', 29, 1798791024106938, 'Returned', '\x7b226964223a226b3a6b33222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x54bb1745774ba535f59804fb5e3fdbbd20a5c7541172dde955ccf531f9a84f36');
INSERT INTO endstop.events VALUES ('chat', 30, 1798791024137341, 'Resumed', '\x7b226f776e6572223a226538303337333937303066652d3230343339227d', NULL, '\x052007abc87fcc643f37ff3e5be651edd96ab747768a5ba44e955b39d21cf30c');
INSERT INTO endstop.events VALUES ('chat', 31, 1798791024144731, 'Proposed', '\x7b226964223a226b3a6b34222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d34227d7d', NULL, '\x615115ea5bc2ca485e4b1b8ba382d0e389f3c8c8047682539bfed499a0e6a422');
INSERT INTO endstop.events VALUES ('chat', 32, 1798791024145530, 'Counted', '\x7b2275736564223a7b226461696c79223a2235302e3230222c22636f6d70616e79223a2235302e3230227d7d', NULL, '\xd76b431f6921194a839f973698c1d8148a401a6eabc00444ff37991ce294343e');
INSERT INTO endstop.events VALUES ('chat', 33, 1798791024145530, 'Synced', '\x7b227374617465223a7b22706179656573223a5b5d7d7d', NULL, '\x643c51797e393b0ff837dd9413280f57663e98e43c27eb05ad89b9dfb4d0c816');
INSERT INTO endstop.events VALUES ('chat', 34, 1798791024154780, 'Fetched', '\x7b226964223a226b3a6b34222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\xe32536fceb91433f82d2d1e0155a67d418ea3f0e27c5a23346e22794902a6d42');
INSERT INTO endstop.events VALUES ('chat', 35, 1798791024154936, 'Admitted', '\x7b226964223a226b3a6b34222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xc925bd044f7694b6a13cc916559ba3a3a1c1d405ceee309888694f80e6f4b928');
INSERT INTO endstop.events VALUES ('chat', 36, 1798791024174758, 'Returned', '\x7b226964223a226b3a6b34222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x32b61bbd7316fa5432aa85bf5a3b482c19ba45e138047b8e434db598cb16264f');
INSERT INTO endstop.events VALUES ('chat', 37, 1798791024211912, 'Resumed', '\x7b226f776e6572223a226435633562356331616162652d3230343339227d', NULL, '\xe0eff96fc74aad618ec673bbd5848cc778b33a044534f6eae58126721df7a831');
INSERT INTO endstop.events VALUES ('chat', 38, 1798791024212447, 'Proposed', '\x7b226964223a226b3a6b35222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302e30352c22746f223a226f66666963652d35227d7d', NULL, '\xf8fdec58f2c2a00c62bb1bb78a1a5c1ff46eb6ec45182b1468448eb91a394596');
INSERT INTO endstop.events VALUES ('chat', 39, 1798791024212882, 'Counted', '\x7b2275736564223a7b226461696c79223a2236302e3235222c22636f6d70616e79223a2236302e3235227d7d', NULL, '\xed326dea1ea897f842c842cebd725fc6d49941c40f68782aa80854a3669bcb12');
INSERT INTO endstop.events VALUES ('chat', 40, 1798791024212882, 'Synced', '\x7b227374617465223a7b22706179656573223a5b5d7d7d', NULL, '\x6760750f26dced0e1c92c00e491865f20f9739fc82cddb238c088fe17f5752e4');
INSERT INTO endstop.events VALUES ('chat', 41, 1798791024222777, 'Fetched', '\x7b226964223a226b3a6b35222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x52c07a22a5aa589826cffc8a74ace116afabf94b6a1b0d1d207990bf4a84e183');
INSERT INTO endstop.events VALUES ('chat', 42, 1798791024222921, 'Admitted', '\x7b226964223a226b3a6b35222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\xdd0db2f89e10ab4233860d1d81fb6e5c66c1b969e1b7c3a8ef635bd98aff6d3d');
INSERT INTO endstop.events VALUES ('chat', 43, 1798791024238911, 'Returned', '\x7b226964223a226b3a6b35222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x3f082028951920271a68ce0e5867f5d519272aa5abb8827ccacb9085e0044699');
INSERT INTO endstop.events VALUES ('denied', 1, 1798791024286126, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22316665373966346237646566626130616366393332386463222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a22616461227d2c226f776e6572223a226462353362313734333739362d3230343339227d', NULL, '\x3d7dd71ee798be79ef0d64a4b80a1eddbc754b89de2e0a72cd5ef8702b5174d9');
INSERT INTO endstop.events VALUES ('denied', 2, 1798791024286934, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a3630302c22746f223a2273686f70227d7d', NULL, '\x1e4ed6314b69f39909f9b1089e5ef94702ed67e0aeb5c35d086132c0357f21f1');
INSERT INTO endstop.events VALUES ('denied', 3, 1798791024287627, 'Counted', '\x7b2275736564223a7b226461696c79223a2237302e3330222c22636f6d70616e79223a2237302e3330227d7d', NULL, '\x217b3061d8dd0e63887e21596bea12c4d89d569a503735ff7b149a15113c3b64');
INSERT INTO endstop.events VALUES ('denied', 4, 1798791024287627, 'Synced', '\x7b227374617465223a7b22706179656573223a5b2273686f70225d7d7d', NULL, '\x0f87641df2c0f093b73af29947bf272cae7e7e28463172f99690c9f5b321927a');
INSERT INTO endstop.events VALUES ('denied', 5, 1798791024288968, 'Returned', '\x7b226964223a226b3a6b222c22726573756c74223a7b22746f6f6c223a22706179222c22737461747573223a2264656e696564222c22726561736f6e223a225b6f6e63655d2054686973206d75737420686f6c643a20617267732e746f206e6f7420696e207061796565732e205b6461696c795d205468697320776f756c6420706173732061206c696d69743a207468652073756d206f66207061792e616d6f756e742070657220637573746f6d65722077697468696e206461797328333635303029206973206174206d6f7374203530302e222c2272756c6573223a5b226f6e6365222c226461696c79225d7d2c2262795f706f6c696379223a747275657d', NULL, '\x2268b7690a0b9d0112d4062bcb1a0a6c42e06392418b5a5659dc9f4a88b83fa5');
INSERT INTO endstop.events VALUES ('doubt', 1, 1798791024374576, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22376631323163366635613761343263353162383463643637222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a22646f756274227d2c226f776e6572223a223033383531333530323435642d3230343339227d', NULL, '\xf4ff112b9ce000c560dec6bd7ecbe5787ddc5f17328cc304a58668eaa27b6bfd');
INSERT INTO endstop.events VALUES ('doubt', 2, 1798791024375167, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a33302c22746f223a2273696c656e74227d7d', NULL, '\x80432f1c4f2050c2ba49d8ae54b314cd1abb7cd622dcbf2f2e6977f01a773099');
INSERT INTO endstop.events VALUES ('doubt', 3, 1798791024375624, 'Counted', '\x7b2275736564223a7b226461696c79223a2230222c22636f6d70616e79223a2237302e3330227d7d', NULL, '\x6c0ef3bfb64240856dad0c8e6503633e7759f6dc402c66971f1412732eeb890d');
INSERT INTO endstop.events VALUES ('doubt', 4, 1798791024383997, 'Fetched', '\x7b226964223a226b3a6b222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x61a0ad9100aef776628f17dd98e71b4e809f2bab2c67cca0828f487c4749d059');
INSERT INTO endstop.events VALUES ('doubt', 5, 1798791024384106, 'Admitted', '\x7b226964223a226b3a6b222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c22646f7562745c22222c227265736572766564223a747275657d', NULL, '\x681f71e75d9d9a6cb8788ed6ff03e355202183edd366e5fe5e8b59d0238d6e99');
INSERT INTO endstop.events VALUES ('doubt', 6, 1798791024405124, 'Doubted', '\x7b226964223a226b3a6b222c22726561736f6e223a227061792072616973656420436f6e6e656374696f6e4572726f723a20546865206c696e652077656e7420646561642e227d', NULL, '\xa6d33d73953da2b582fa21631cca677cbca9df44fd6cc9d59432e01096db24e6');
INSERT INTO endstop.events VALUES ('old', 1, 1798791023691031, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22653365376563323665343164333563396431656135643034222c2276657273696f6e73223a7b22706f6c696379223a22613739646238613334366135343564636232383739643031227d2c22636f6e74657874223a7b22637573746f6d6572223a22616461227d2c226f776e6572223a223962616134373332363165332d3230343339227d', NULL, '\xde17aba7c079bb5647e509793dd0313345fcb62250fe9e094f5ff5e33d59bae6');
INSERT INTO endstop.events VALUES ('old', 2, 1798791023695767, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a31302c22746f223a2273686f70227d7d', NULL, '\x0e557448363b71bfa6f46f1cbefd1a7998c2c5dcd2c6c5a4354e6ec711a0e298');
INSERT INTO endstop.events VALUES ('old', 3, 1798791023696693, 'Counted', '\x7b2275736564223a7b227065722d646179223a2230222c22636f6d70616e79223a2230227d7d', NULL, '\x0b9861d70469239dacd996887adeeac5dcb710ef713190c852343ca3587fe1eb');
INSERT INTO endstop.events VALUES ('old', 4, 1798791023708687, 'Fetched', '\x7b226964223a226b3a6b222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\xeebd90a8d45d59b933f96652ea78e08e48027913c3a7b4c85199480c9e648979');
INSERT INTO endstop.events VALUES ('old', 5, 1798791023708885, 'Admitted', '\x7b226964223a226b3a6b222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c226164615c22222c227265736572766564223a747275657d', NULL, '\x87ba26ace95d0604718988ec9453b252f771c04c395c56451fa610377dc83209');
INSERT INTO endstop.events VALUES ('old', 6, 1798791023733793, 'Returned', '\x7b226964223a226b3a6b222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x8a7d690c8277f75171e94f79b1a7aeec0def93cbaa71dffb8366bc5d0a83cb11');
INSERT INTO endstop.events VALUES ('tried', 1, 1798791024518039, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22333138663039626262343936643935663761373236396237222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a226379227d2c226f776e6572223a223335313931663561396233362d3230343339227d', NULL, '\xc85222761e7f72e6951dbf4f45f5576e25b3e244d931063b75ac435b03f82284');
INSERT INTO endstop.events VALUES ('tried', 2, 1798791024522263, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a362c22746f223a2273686f70227d7d', NULL, '\x6a9b1f869e6c4d484c477857d5b38b0d1ce9b839ab35103ce53812e82d3f5317');
INSERT INTO endstop.events VALUES ('tried', 3, 1798791024522789, 'Counted', '\x7b2275736564223a7b226461696c79223a2230222c22636f6d70616e79223a223130302e3330227d7d', NULL, '\x77b4666c4422e6a98206562f717766a0b23140ba4d6dc8a6db220d648f70f2a9');
INSERT INTO endstop.events VALUES ('tried', 4, 1798791024526652, 'Fetched', '\x7b226964223a226b3a6b222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x4cca0f9e8b87c4d808f32527bdc14de5daef7ae48baee525745f4f51714d1d5e');
INSERT INTO endstop.events VALUES ('tried', 5, 1798791024526774, 'Admitted', '\x7b226964223a226b3a6b222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c2263795c22222c227265736572766564223a747275657d', NULL, '\x060461b0f3d4f3d2bd4bdd318c387bd3323ffa1a7dd7303ac6b8acab0cd1b9d1');
INSERT INTO endstop.events VALUES ('tried', 6, 1798791024544998, 'Returned', '\x7b226964223a226b3a6b222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\x52763050f5a0c097d44ee3712a926239107381606064d4e949f11294e4f6ca1a');
INSERT INTO endstop.events VALUES ('unindexed', 1, 1798791024627434, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22663564633763383635393431646139363966396166613436222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a226379227d2c226f776e6572223a226634346565323461633536362d3230343339227d', NULL, '\x577f9c1c3abb8908071f97a9149166f6faefc29a99bde13a51ef09d9fc3505dd');
INSERT INTO endstop.events VALUES ('unindexed', 2, 1798791024627980, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a312c22746f223a226c617465636f6d6572227d7d', NULL, '\x60524b3488b228a844928b5bdc22aede995c2e8a13865fd567a569bb582e9171');
INSERT INTO endstop.events VALUES ('unindexed', 3, 1798791024628466, 'Counted', '\x7b2275736564223a7b226461696c79223a2236222c22636f6d70616e79223a223130362e3330227d7d', NULL, '\xe6249834a6d10869b385956289d17f4f344d2e63e8694e387d325b76bb8dd3cd');
INSERT INTO endstop.events VALUES ('unindexed', 4, 1798791024642838, 'Fetched', '\x7b226964223a226b3a6b222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x6d0664f591aa2275e3484a50fb02008724f9e125af358bca1e673aadfabb9ca5');
INSERT INTO endstop.events VALUES ('unindexed', 5, 1798791024642994, 'Admitted', '\x7b226964223a226b3a6b222c22656666656374223a227772697465222c22736861726564223a227368617265643a7061796d656e74733a5c2263795c22222c227265736572766564223a747275657d', NULL, '\x8b0850750093b11d2a19a4c70455bd39662f181566684905e4d8f89face70501');
INSERT INTO endstop.events VALUES ('unindexed', 6, 1798791024659169, 'Returned', '\x7b226964223a226b3a6b222c22726573756c74223a7b22746f6f6c223a22706179222c2276616c7565223a2270616964227d7d', NULL, '\xb89a3aa9d1922acc6346265101ddd8026f0a26641248b629ec95d1fedf99ce12');
INSERT INTO endstop.events VALUES ('waiting', 1, 1798791024323330, 'Opened', '\x7b226167656e74223a2274696c6c222c226e6f6e6365223a22663032353263376230373933376561643361326135616533222c2276657273696f6e73223a7b22706f6c696379223a22343961353162666130316139323761356433653939326666227d2c22636f6e74657874223a7b22637573746f6d6572223a2277616974696e67227d2c226f776e6572223a226135316163393961363964382d3230343339227d', NULL, '\xab63ed952c06374149a2ac972b3b36cfa47b3f3b078c5d91baaa79b21ef9491a');
INSERT INTO endstop.events VALUES ('waiting', 2, 1798791024323937, 'Proposed', '\x7b226964223a226b3a6b222c22746f6f6c223a22706179222c2261726773223a7b22616d6f756e74223a3235302c22746f223a2273686f70227d7d', NULL, '\xb0eeaa4d50915d4b2042934ff33884d440c79416ebbd122f22985dfe693f0931');
INSERT INTO endstop.events VALUES ('waiting', 3, 1798791024324340, 'Counted', '\x7b2275736564223a7b226461696c79223a2230222c22636f6d70616e79223a2237302e3330227d7d', NULL, '\xc807087681ac33cab98175a5d5dd01a0c2be09943f6c444421adec53fb46ff3b');
INSERT INTO endstop.events VALUES ('waiting', 4, 1798791024334828, 'Fetched', '\x7b226964223a226b3a6b222c2266616374223a2269735f6f70656e222c2261726773223a227b7d222c2276616c7565223a747275657d', NULL, '\x61c9047d3c69eee4aed280d9bbf5a0422cb773607317f21a705aa46a0e61c4ba');
INSERT INTO endstop.events VALUES ('waiting', 5, 1798791024334978, 'Awaiting', '\x7b226964223a226b3a6b222c2270656e64696e67223a226135222c22726f6c65223a226d616e61676572222c2274657874223a22617267732e616d6f756e74203e20323030227d', NULL, '\x1cb46ad167cbcd26dbeb5431bbb64e8deb6f026c591b24012a43f0d486a15aa0');
INSERT INTO endstop.format VALUES (2);
INSERT INTO endstop.halts VALUES ('', 'wire', 'grace', 'For the sample.', 1798791024554012);
INSERT INTO endstop.hours VALUES (499664, 0, 7, 1, 0);
INSERT INTO endstop.names VALUES ('', 'policy', 'payments', '', 'payments');
INSERT INTO endstop.names VALUES ('name till', 'owner', 'payments', '', 'payments');
INSERT INTO endstop.names VALUES ('payments', 'limit', 'company', 'one sum', 'company');
INSERT INTO endstop.names VALUES ('payments', 'limit', 'daily', 'a sum per customer', 'per-day');
INSERT INTO endstop.names VALUES ('payments', 'limit', 'per-day', 'a sum per customer', 'per-day');
INSERT INTO endstop.names VALUES ('payments', 'variable', 'payees', 'a variable per customer', 'payees');
INSERT INTO endstop.policies VALUES ('49a51bfa01a927a5d3e992ff', 'payments', '\x0a656e6473746f703a20310a6e616d653a207061796d656e74730a636f6e746578743a207b637573746f6d65723a207374727d0a66616374733a207b69735f6f70656e3a207b72657475726e733a20626f6f6c7d7d0a7368617265643a207b6b65793a20637573746f6d65722c2073746174653a207b7061796565733a20227365745b7374725d203d207365742829227d7d0a746f6f6c733a0a20207061793a0a20202020617267733a207b616d6f756e743a20646563696d616c2c20746f3a207374727d0a20202020726571756972653a207b6f70656e3a2069735f6f70656e28292c206f6e63653a20617267732e746f206e6f7420696e207061796565737d0a20202020617070726f76653a207b6d616e616765723a20617267732e616d6f756e74203e203230307d0a2020202061667465723a207061796565732e61646428617267732e746f290a6c696d6974733a0a20206461696c793a207b73756d3a207061792e616d6f756e742c207065723a20637573746f6d65722c2077697468696e3a2064617973283336353030292c206d61783a203530307d0a2020636f6d70616e793a207b73756d3a207061792e616d6f756e742c206d61783a20323030307d0a', 1798791024627652);
INSERT INTO endstop.policies VALUES ('a79db8a346a545dcb2879d01', 'payments', '\x0a656e6473746f703a20310a6e616d653a207061796d656e74730a636f6e746578743a207b637573746f6d65723a207374727d0a66616374733a207b69735f6f70656e3a207b72657475726e733a20626f6f6c7d7d0a7368617265643a207b6b65793a20637573746f6d65722c2073746174653a207b7061796565733a20227365745b7374725d203d207365742829227d7d0a746f6f6c733a0a20207061793a0a20202020617267733a207b616d6f756e743a20646563696d616c2c20746f3a207374727d0a20202020726571756972653a207b6f70656e3a2069735f6f70656e28292c206f6e63653a20617267732e746f206e6f7420696e207061796565737d0a20202020617070726f76653a207b6d616e616765723a20617267732e616d6f756e74203e203230307d0a2020202061667465723a207061796565732e61646428617267732e746f290a6c696d6974733a0a20207065722d6461793a207b73756d3a207061792e616d6f756e742c207065723a20637573746f6d65722c2077697468696e3a2064617973283336353030292c206d61783a203530307d0a2020636f6d70616e793a207b73756d3a207061792e616d6f756e742c206d61783a20313939397d0a', 1798791023695024);
INSERT INTO endstop.policies VALUES ('1e266fddd87a7e37cd1062c2', 'payments', '\x0a656e6473746f703a20310a6e616d653a207061796d656e74730a636f6e746578743a207b637573746f6d65723a207374727d0a66616374733a207b69735f6f70656e3a207b72657475726e733a20626f6f6c7d7d0a7368617265643a207b6b65793a20637573746f6d65722c2073746174653a207b7061796565733a20227365745b7374725d203d207365742829227d7d0a746f6f6c733a0a20207061793a0a20202020617267733a207b616d6f756e743a20646563696d616c2c20746f3a207374727d0a20202020726571756972653a207b6f70656e3a2069735f6f70656e28292c206f6e63653a20617267732e746f206e6f7420696e207061796565737d0a20202020617070726f76653a207b6d616e616765723a20617267732e616d6f756e74203e203230307d0a2020202061667465723a207061796565732e61646428617267732e746f290a6c696d6974733a0a20206461696c793a207b73756d3a207061792e616d6f756e742c207065723a20637573746f6d65722c2077697468696e3a2064617973283336353030292c206d61783a20357d0a2020636f6d70616e793a207b73756d3a207061792e616d6f756e742c206d61783a20323030307d0a', 0);
INSERT INTO endstop.runs VALUES ('chat', 'till', 'gated', 1798791023811221, 1798791024238911, 'Pay the Köln office.', 0, 0, 0);
INSERT INTO endstop.runs VALUES ('denied', 'till', 'gated', 1798791024286126, 1798791024288968, '', 0, 0, 1);
INSERT INTO endstop.runs VALUES ('doubt', 'till', 'in_doubt', 1798791024374576, 1798791024405124, '', 0, 0, 0);
INSERT INTO endstop.runs VALUES ('old', 'till', 'gated', 1798791023691031, 1798791023733793, '', 0, 0, 0);
INSERT INTO endstop.runs VALUES ('tried', 'till', 'gated', 1798791024518039, 1798791024544998, '', 0, 0, 0);
INSERT INTO endstop.runs VALUES ('unindexed', 'till', 'gated', 1798791024627434, 1798791024659169, '', 0, 0, 0);
INSERT INTO endstop.runs VALUES ('waiting', 'till', 'awaiting_approval', 1798791024323330, 1798791024334978, '', 0, 0, 0);
SELECT pg_catalog.setval('endstop.entries_number_seq', 1, false);
SELECT pg_catalog.setval('endstop.leases_epoch_seq', 14, true);
SELECT pg_catalog.setval('endstop.note_numbers', 1, false);
ALTER TABLE ONLY endstop.backlog
    ADD CONSTRAINT backlog_pkey PRIMARY KEY (run);
ALTER TABLE ONLY endstop.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (policy, name, key, at, id);
ALTER TABLE ONLY endstop.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (status, slot);
ALTER TABLE ONLY endstop.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (number);
ALTER TABLE ONLY endstop.entries
    ADD CONSTRAINT entries_run_item_key UNIQUE (run, item);
ALTER TABLE ONLY endstop.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (stream, seq);
ALTER TABLE ONLY endstop.halts
    ADD CONSTRAINT halts_pkey PRIMARY KEY (policy, tool);
ALTER TABLE ONLY endstop.hours
    ADD CONSTRAINT hours_pkey PRIMARY KEY (hour, slot);
ALTER TABLE ONLY endstop.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (number);
ALTER TABLE ONLY endstop.inbox
    ADD CONSTRAINT inbox_run_key_key UNIQUE (run, key);
ALTER TABLE ONLY endstop.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (epoch);
ALTER TABLE ONLY endstop.names
    ADD CONSTRAINT names_pkey PRIMARY KEY (scope, kind, name, shape);
ALTER TABLE ONLY endstop.policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY endstop.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
ALTER TABLE ONLY endstop.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
CREATE UNIQUE INDEX charges_by_call ON endstop.charges USING btree (id, policy, name, key);
CREATE INDEX entries_by_time ON endstop.entries USING btree (at, number);
CREATE INDEX entries_by_words ON endstop.entries USING gin (array_to_tsvector(string_to_array(btrim(words), ' '::text)));
CREATE INDEX inbox_unannounced ON endstop.inbox USING btree (number) WHERE (NOT announced);
CREATE INDEX leases_by_name ON endstop.leases USING btree (name);
CREATE INDEX runs_by_agent ON endstop.runs USING btree (agent, created, id);
CREATE INDEX runs_by_both ON endstop.runs USING btree (status, agent, created, id);
CREATE INDEX runs_by_status ON endstop.runs USING btree (status, created, id);
CREATE INDEX runs_by_time ON endstop.runs USING btree (created, id);
CREATE TRIGGER check_format BEFORE INSERT OR DELETE OR UPDATE ON endstop.events FOR EACH STATEMENT EXECUTE FUNCTION endstop.check_format();
CREATE TRIGGER check_format BEFORE INSERT OR DELETE OR UPDATE ON endstop.inbox FOR EACH STATEMENT EXECUTE FUNCTION endstop.check_format();
CREATE TRIGGER check_format BEFORE INSERT OR UPDATE ON endstop.leases FOR EACH STATEMENT EXECUTE FUNCTION endstop.check_format();
CREATE TRIGGER check_format BEFORE INSERT OR DELETE OR UPDATE ON endstop.records FOR EACH STATEMENT EXECUTE FUNCTION endstop.check_format();
CREATE TRIGGER index_run AFTER INSERT OR DELETE OR UPDATE ON endstop.runs FOR EACH ROW EXECUTE FUNCTION endstop.index_run();
CREATE TRIGGER note_backlog AFTER INSERT ON endstop.events REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION endstop.note_backlog();
CREATE TRIGGER number_note BEFORE INSERT ON endstop.inbox FOR EACH ROW EXECUTE FUNCTION endstop.number_note();
CREATE TRIGGER wait_for_intents BEFORE INSERT ON endstop.halts FOR EACH STATEMENT EXECUTE FUNCTION endstop.wait_for_intents();
