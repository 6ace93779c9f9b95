"""Format 1 in PostgreSQL: SQLite's tables, and leases, in the schema `endstop`.

Whatever a run does is one call of a function here. So no transaction stays open while a client thinks, and a frozen
client holds no lock that another waits for.
"""

from endstop.journal.index import HOUR
from endstop.journal.sql import ON_KNOWN_RUN

FORMAT = 1

# The first key of each kind of advisory lock.
CREATING, _LEASING, _POSTING, _COUNTING = (int.from_bytes(b"End") * 256 + kind for kind in range(4))

_TEXT = 'text collate "C" not null'

_TABLES = f"""
create table format(version integer not null);
insert into format values ({FORMAT});
create table events(stream {_TEXT}, seq bigint not null, at bigint not null, kind text not null, body bytea,
    erased bytea, hash bytea not null, primary key(stream, seq));
create table runs(id {_TEXT} primary key, agent {_TEXT}, status {_TEXT}, created bigint not null,
    updated bigint not null, title text not null, cost float8 not null, steps bigint not null, denials bigint not null,
    words text not null);
create index runs_by_time on runs(created, id);
create index runs_by_status on runs(status, created, id);
create index runs_by_agent on runs(agent, created, id);
create index runs_by_both on runs(status, agent, created, id);
create table words(word {_TEXT}, created bigint, run {_TEXT}, primary key(word, created, run));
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

_TRIGGERS = f"""
create function index_run() returns trigger language plpgsql set search_path = endstop as $$
declare own integer := 0;
begin
    -- Each open transaction adds to rows of its own, so that none waits for another.
    while not pg_try_advisory_xact_lock({_COUNTING}, own) loop own := own + 1; end loop;
    if new.status is distinct from old.status then
        insert into counts select s, own, n from (values (old.status, -1), (new.status, 1)) v(s, n) where s is not null
        on conflict (status, slot) do update set runs = counts.runs + excluded.runs;
    end if;
    if new.words is distinct from old.words then
        delete from words where word = any(array(select json_array_elements_text(old.words::json)))
            and created = old.created and run = old.id;
        insert into words select json_array_elements_text(new.words::json), new.created, new.id;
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
_LEASES = f"""
create function take_lease(wanted text, mine text, sharing boolean, seconds float8) returns bigint
language plpgsql as $$
declare taken bigint;
begin
    perform set_config('synchronous_commit', 'off', true), pg_advisory_xact_lock({_LEASING}, hashtext(wanted));
    delete from leases where name = wanted and (expires < clock_timestamp() or token = mine);
    insert into leases(name, token, shared, expires)
    select wanted, mine, sharing, clock_timestamp() + make_interval(secs => seconds)
    where not exists (select from leases where name = wanted and not (shared and sharing))
    returning epoch into taken;
    return taken;
end $$;

create function end_lease(given bigint, mine text) returns void language plpgsql as $$
begin
    perform set_config('synchronous_commit', 'off', true);
    delete from leases where epoch = given and token = mine;
end $$;
"""

# Updating a lease locks its row until the commit, so it cannot pass to another between the check and the append.
_APPEND = f"""
create function append(shares jsonb, seconds float8, again boolean) returns setof text language plpgsql as $$
declare part jsonb; lease jsonb; verdict text;
begin
    for part in select jsonb_array_elements(shares) loop
        verdict := '';
        for lease in select jsonb_array_elements(part->'leases') loop
            update leases set expires = clock_timestamp() + make_interval(secs => seconds)
            where epoch = (lease->>0)::bigint and token = lease->>1;
            if not found then verdict := 'lost'; end if;
        end loop;
        if verdict = '' and again and exists (
            select from events where stream = part->'rows'->-1->>0 and seq = (part->'rows'->-1->>1)::bigint
            and hash = decode(part->'rows'->-1->>6, 'base64')
        ) then
            return next '';
            continue;
        end if;
        if verdict = '' and exists (
            select from jsonb_each_text(part->'follows') f
            where f.value::bigint <> coalesce((select max(seq) from events where stream = f.key), 0)
        ) then
            verdict := 'moved';
        end if;
        if verdict = '' then
            insert into events select r->>0, (r->>1)::bigint, (r->>2)::bigint, r->>3, decode(r->>4, 'base64'),
                decode(r->>5, 'base64'), decode(r->>6, 'base64') from jsonb_array_elements(part->'rows') r;
        end if;
        if verdict = '' and part->'summaries' <> '[]' then
            insert into runs select s->>0, s->>1, s->>2, (s->>3)::bigint, (s->>4)::bigint, s->>5, (s->>6)::float8,
                (s->>7)::bigint, (s->>8)::bigint, s->>9 from jsonb_array_elements(part->'summaries') s {ON_KNOWN_RUN};
        end if;
        return next verdict;
    end loop;
end $$;
"""

SCHEMA = _TABLES + _TRIGGERS + _LEASES + _APPEND
