"""Format 2 in PostgreSQL: SQLite's tables, and leases, in the schema `endstop`.

Whatever a run does is one call of a function here. So no transaction stays open while a client thinks, and a frozen
client holds no lock that another waits for.
"""

from endstop.journal.charges import INSERT, SHIFT, TOTAL
from endstop.journal.halts import COVERING
from endstop.journal.index import HOUR, MARK_OPEN_WRITES
from endstop.journal.sql import ON_KNOWN_RUN
from endstop.journal.tail_cache import TAIL_ROWS

FORMAT = 2

# The first key of each kind of advisory lock.
CREATING, _LEASING, _POSTING, _COUNTING, _HALTING, _CHARGING = (int.from_bytes(b"End") * 256 + n for n in range(6))

_TEXT = 'text collate "C" not null'

_TABLES = f"""
create table format(version integer not null);
insert into format values ({FORMAT});
create table events(stream {_TEXT}, seq bigint not null, at bigint not null, kind text not null, body bytea,
    erased bytea, hash bytea not null, primary key(stream, seq));
create table runs(id {_TEXT} primary key, agent {_TEXT}, status {_TEXT}, created bigint not null,
    updated bigint not null, title text not null, cost float8 not null, steps bigint not null, denials bigint not null);
create index runs_by_time on runs(created, id);
create index runs_by_status on runs(status, created, id);
create index runs_by_agent on runs(agent, created, id);
create index runs_by_both on runs(status, agent, created, id);
create table counts(status {_TEXT}, slot integer, runs bigint not null, primary key(status, slot));
create table hours(hour bigint, slot integer, runs bigint not null, denials bigint not null, cost float8 not null,
    primary key(hour, slot));
create sequence note_numbers;
create table inbox(number bigint primary key, run {_TEXT}, key {_TEXT}, body bytea not null,
    announced boolean not null default false, unique(run, key));
create index inbox_unannounced on inbox(number) where not announced;
create table records(key {_TEXT} primary key, value bytea not null);
create table leases(epoch bigint generated always as identity primary key, name {_TEXT}, token text not null,
    shared boolean not null, expires timestamptz not null) with (fillfactor = 50);
create index leases_by_name on leases(name);
"""

_INDEX_RUN = f"""
create or replace function index_run() returns trigger language plpgsql set search_path = endstop as $$
declare own integer := 0;
begin
    -- Each open transaction adds to rows of its own, so that none waits for another.
    while not pg_try_advisory_xact_lock({_COUNTING}, own) loop own := own + 1; end loop;
    if new.status is distinct from old.status then
        insert into counts select s, own, n from (values (old.status, -1), (new.status, 1)) v(s, n) where s is not null
        on conflict (status, slot) do update set runs = counts.runs + excluded.runs;
    end if;
    if tg_op = 'INSERT' then
        insert into hours values (new.created / {HOUR}, own, 1, 0, 0)
        on conflict (hour, slot) do update set runs = hours.runs + 1;
    end if;
    if new.denials <> coalesce(old.denials, 0) or new.cost <> coalesce(old.cost, 0) then
        insert into hours values (
            new.updated / {HOUR}, own, 0, new.denials - coalesce(old.denials, 0), new.cost - coalesce(old.cost, 0)
        ) on conflict (hour, slot)
        do update set denials = hours.denials + excluded.denials, cost = hours.cost + excluded.cost;
    end if;
    return null;
end $$;
"""

_TRIGGERS = f"""
create trigger index_run after insert or update or delete on runs for each row execute function index_run();

-- A run's notes must become visible in the order of their numbers, or its owner would read past one.
create function number_note() returns trigger language plpgsql set search_path = endstop as $$
begin
    perform pg_advisory_xact_lock({_POSTING}, hashtext(new.run));
    new.number := nextval('note_numbers');
    return new;
end $$;
create trigger number_note before insert on inbox for each row execute function number_note();
"""

# A lease that a crash of the server loses is only lost early, so these two do not wait for the disk. Its epoch may
# then be given out again, which the random token tells apart.
# One that passes to another is kept as `lapsed` while its holder's connection lives, since that may only be frozen.
_LEASES = f"""
alter table leases add column backend integer, add column taken timestamptz default clock_timestamp(),
    add column lapsed boolean not null default false;

create function is_connected(lease leases) returns boolean language sql as $$
    select exists (select from pg_stat_get_activity(lease.backend)
    where pid = lease.backend and coalesce(backend_start <= lease.taken, true))
$$;

create or replace function take_lease(wanted text, mine text, sharing boolean, seconds float8) returns bigint
language plpgsql as $$
declare granted bigint;
begin
    perform set_config('synchronous_commit', 'off', true), pg_advisory_xact_lock({_LEASING}, hashtext(wanted));
    update leases set lapsed = true where name = wanted and expires < clock_timestamp() and not lapsed;
    delete from leases l where name = wanted and (token = mine or (lapsed and not is_connected(l)));
    insert into leases(name, token, shared, expires, backend)
    select wanted, mine, sharing, clock_timestamp() + make_interval(secs => seconds), pg_backend_pid()
    where not exists (select from leases where name = wanted and not lapsed and not (shared and sharing))
    returning epoch into granted;
    return granted;
end $$;

create or replace function end_lease(given bigint, mine text) returns void language plpgsql as $$
begin
    perform set_config('synchronous_commit', 'off', true);
    delete from leases where epoch = given and token = mine;
end $$;
"""

_SEARCH = f"""
create table entries(number bigint generated always as identity primary key, run {_TEXT}, item {_TEXT},
    seq bigint not null, at bigint not null, kind text not null, text text not null, tool text not null,
    decision text not null, rules text not null, words text not null, unique(run, item));
create index entries_by_time on entries(at, number);
create index entries_by_words on entries using gin (array_to_tsvector(string_to_array(btrim(words), ' ')));
create table backlog(run {_TEXT} primary key, seq bigint not null) with (fillfactor = 50);
insert into backlog select id, 0 from runs;

create function note_backlog() returns trigger language plpgsql set search_path = endstop as $$
begin
    insert into backlog select stream, max(seq) from added where stream not like 'shared:%' group by stream
    on conflict (run) do update set seq = excluded.seq;
    return null;
end $$;
create trigger note_backlog after insert on events referencing new table as added execute function note_backlog();
"""

_CHARGE = {name: f"c.{name}" for name in ("policy", "name", "key", "at", "id", "run", "amount")}
_CONTROLS = f"""
create table charges(policy {_TEXT}, name {_TEXT}, key {_TEXT}, at bigint, id {_TEXT}, run {_TEXT},
    amount numeric not null, upto numeric not null, primary key(policy, name, key, at, id));
create unique index charges_by_call on charges(id, policy, name, key);
create table halts(policy {_TEXT}, tool {_TEXT}, who text not null, reason text not null, at bigint not null,
    primary key(policy, tool));
create table policies(digest {_TEXT} primary key, name text not null, text bytea not null, at bigint not null);
create table names(scope {_TEXT}, kind {_TEXT}, name {_TEXT}, shape {_TEXT}, stored text not null,
    primary key(scope, kind, name, shape));

create function decimal_add(numeric, numeric) returns numeric language sql immutable
    as 'select coalesce($1, 0) + coalesce($2, 0)';
create function decimal_sub(numeric, numeric) returns numeric language sql immutable
    as 'select coalesce($1, 0) - coalesce($2, 0)';
create aggregate decimal_sum(numeric) (sfunc = numeric_add, stype = numeric);
create function lock_account(text, text, text) returns void language sql
    as 'select pg_advisory_xact_lock({_CHARGING}, hashtext($1 || $2 || $3))';

-- A halt waits for the intents that are being written, and each later one waits for it.
create function wait_for_intents() returns trigger language plpgsql as $$
begin
    perform pg_advisory_xact_lock({_HALTING}, 0);
    return null;
end $$;
create trigger wait_for_intents before insert on halts execute function wait_for_intents();

create function release_charges(call_id text) returns void language plpgsql as $$
declare c charges;
begin
    for c in delete from charges where id = call_id returning * loop
        {SHIFT.format(**_CHARGE, by="decimal_sub")};
    end loop;
end $$;

create function reserve(intent jsonb) returns boolean language plpgsql as $$
declare r jsonb; c charges; total numeric;
begin
    if intent->>'tool' <> '' and exists (
        select {COVERING.format(policy="intent->>'policy'", tool="intent->>'tool'")}
    ) or exists (
        select from inbox where run = intent->'rows'->0->>0 and number > (intent->>'notes_read')::bigint
    ) then
        return false;
    end if;
    if intent->'reservations' = '[]' then return true; end if;
    c.id := intent->>'id'; c.run := intent->'rows'->0->>0; c.at := (intent->'rows'->0->>2)::bigint;
    for r in select jsonb_array_elements(intent->'reservations') loop
        c.policy := r->>0; c.name := r->>1; c.key := r->>2;
        total := {TOTAL.format(**_CHARGE, since="(r->>3)::bigint")};
        if total < (r->>5)::numeric or total > (r->>6)::numeric then return false; end if;
    end loop;
    perform release_charges(c.id);
    for r in select jsonb_array_elements(intent->'reservations') loop
        c.policy := r->>0; c.name := r->>1; c.key := r->>2; c.amount := (r->>4)::numeric;
        continue when c.amount is null;
        {SHIFT.format(**_CHARGE, by="decimal_add")};
        {INSERT.format(**_CHARGE)};
    end loop;
    return true;
end $$;
"""

# Updating a lease locks its row until the commit, so it cannot pass to another between the check and the append.
_APPEND = f"""
create function has_row(r jsonb) returns boolean language sql as $$
    select exists (select from events where stream = r->>0 and seq = (r->>1)::bigint and hash = decode(r->>6, 'base64'))
$$;

create function take_with_tip(wanted text, mine text, sharing boolean, seconds float8,
    out taken bigint, out last bigint, out head bytea, out note bigint) language plpgsql as $$
begin
    taken := take_lease(wanted, mine, sharing, seconds);
    select seq, case when body is not null then hash end into last, head
    from events where stream = wanted order by seq desc limit 1;
    if not found then last := 0; head := ''; end if;
    note := coalesce((
        select number from inbox where run between wanted and wanted order by run desc, number desc limit 1), 0);
end $$;

-- Each statement has a snapshot of its own, so the rows include all that the lease's last holder wrote.
create function take_with_tail(wanted text, mine text, sharing boolean, seconds float8, unless text, followed text,
    known bigint) returns table(granted bigint, tail events) language plpgsql as $$
begin
    if exists (select from leases where name = unless and expires >= clock_timestamp()) then return; end if;
    granted := take_lease(wanted, mine, sharing, seconds);
    if granted is not null and not sharing then
        return query select granted, e from events e where stream = followed and seq >= known
        order by seq desc limit {TAIL_ROWS};
        if found then return; end if;
    end if;
    return next;
end $$;

create function commit_shares(shares jsonb, seconds float8, again boolean) returns setof text language plpgsql as $$
declare part jsonb; lease jsonb; added jsonb; lines jsonb; verdict text; account integer;
begin
    perform pg_advisory_xact_lock_shared({_HALTING}, 0);
    -- In one order, so that two commits never wait for each other.
    for account in
        select hashtext((r->>0) || (r->>1) || (r->>2)) from jsonb_path_query(shares, '$[*].intent.reservations[*]') r
        union select hashtext(policy || name || key) from charges
        where id = any(array(select r #>> '{{}}' from jsonb_path_query(shares, '$[*].calls[*]') r)) order by 1
    loop
        perform pg_advisory_xact_lock({_CHARGING}, account);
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
                (s->>7)::bigint, (s->>8)::bigint from jsonb_array_elements(lines) s {ON_KNOWN_RUN};
            end if;
            insert into events select r->>0, (r->>1)::bigint, (r->>2)::bigint, r->>3, decode(r->>4, 'base64'),
                decode(r->>5, 'base64'), decode(r->>6, 'base64') from jsonb_array_elements(added) r;
            for lease in select jsonb_array_elements(part->'ends') loop
                delete from leases where epoch = lease::bigint;
            end loop;
        end if;
        return next verdict;
    end loop;
end $$;
"""

# A process of the last release that was connected before the migration has this search path and no such setting.
_FORMAT_CHECK = """
create function check_format() returns trigger language plpgsql as $$
begin
    if current_setting('search_path') = 'endstop' and current_setting('endstop.format', true) is null then
        raise 'This journal was migrated to format 2. Upgrade Endstop to write to it';
    end if;
    return null;
end $$;
create trigger check_format before insert or update or delete on events execute function check_format();
create trigger check_format before insert or update or delete on inbox execute function check_format();
create trigger check_format before insert or update or delete on records execute function check_format();
create trigger check_format before insert or update on leases execute function check_format();
"""

_INBOX_INDEX = "create index inbox_by_run on inbox(run, number);"

_SINCE_FORMAT_2 = _LEASES + _INBOX_INDEX + _SEARCH + _CONTROLS + _APPEND + _FORMAT_CHECK

SCHEMA = _TABLES + _INDEX_RUN + _TRIGGERS + _SINCE_FORMAT_2

# Statements that are sent together are one transaction.
FROM_FORMAT_1 = f"""
lock table leases, events, runs, inbox, records;
drop table words;
alter table runs drop column words;
drop function append;
{_INDEX_RUN}
{MARK_OPEN_WRITES.format(text="encode(body, 'escape')")};
{_SINCE_FORMAT_2}
update format set version = {FORMAT};
"""
