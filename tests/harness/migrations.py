"""Seeded DDL, of every kind in turn. Each migration is one transaction."""

import random
from collections import Counter

from harness.migrated_tables import CREATE, HIGH, HIGH_KEYS, KEYS, TOASTED, VALUES, MigratedTables, key_sql, kind_of

COLUMNS = ["a", "b", "c", "d"]
HIGH_BOUNDS = f"FOR VALUES FROM ({HIGH_KEYS.start}) TO ({HIGH_KEYS.stop})"
# Each is a method, which gives its SQL for a table, or None where it does not apply.
KINDS = """
    column_added column_added_with_a_default column_dropped column_renamed type_changed_in_place type_changed_by_rewrite
    composite_altered enum_altered identity_changed key_dropped key_dropped_and_restored_at_once set_unlogged
    partition_created partition_attached partition_detached partition_dropped partition_unlogged partition_truncated
    table_renamed table_renamed_back table_truncated table_created_again table_vacuumed toasted_row_moved
""".split()  # noqa: SIM905
# They remove rows, and no event says so.
NOT_FOR_EVENTS = {"partition_truncated", "table_truncated", "table_created_again"}
# Each starts a break: a time in which the log lacks a table's changes, or their key.
BREAKS = {"key_dropped", "key_dropped_and_restored_at_once", "set_unlogged", "partition_unlogged"}


class Migrations:
    """With `for_events`, every table has a key to be replayed by, and no row comes or goes by DDL."""

    def __init__(self, db, seed, kinds=KINDS, for_events=False):
        self.db, self.random, self.for_events = db, random.Random(seed), for_events
        self.tables = MigratedTables(db, self.random, [kind for kind in CREATE if not (for_events and kind == "bag")])
        self.kinds = [kind for kind in kinds if not (for_events and kind in NOT_FOR_EVENTS)]
        self.deck, self.done, self.last_altered = [], Counter(), None
        # The kinds of table that have had a break since this was last emptied.
        self.broken = set()
        # The same for a rewrite by a change of type, which hides a break from a pipeline of events.
        self.retyped = set()

    def write(self):
        """Mostly to the table that was last altered."""
        names = self.tables.roots() if self.for_events else self.tables.names()
        altered = [name for name in names if kind_of(name) == self.last_altered]
        self.tables.write(self.random.choice(altered if altered and self.random.random() < 0.7 else names))

    def migrate(self):
        """Runs the first kind in the deck that applies to any table."""
        if not any(self.try_kind(kind) for kind in list(self.deck)):
            self.deck += self.random.sample(self.kinds, len(self.kinds))
            any(self.try_kind(kind) for kind in list(self.deck))

    def try_kind(self, kind):
        roots = self.tables.roots()
        ruled_out = self.retyped if kind in BREAKS else self.broken if kind == "type_changed_by_rewrite" else ()
        for table in self.random.sample(roots, len(roots)):
            if self.for_events and kind_of(table) in ruled_out:
                continue
            if transaction := getattr(self, kind)(table):
                self.apply(kind, table, transaction)
                self.deck.remove(kind)
                return True
        return False

    def apply(self, kind, table, transaction):
        self.last_altered = kind_of(table)
        if kind in BREAKS:
            self.broken.add(kind_of(table))
        if kind == "type_changed_by_rewrite":
            self.retyped.add(kind_of(table))
        self.tables.run(transaction)
        self.done[kind] += 1

    def in_a_break(self):
        return self.tables.unlogged() + self.tables.without_their_key()

    def end_breaks(self):
        for table in self.tables.unlogged():
            self.apply("set_logged", table, f"ALTER TABLE {table} SET LOGGED")
        for table in self.tables.without_their_key():
            self.apply("key_restored", table, self.key_restored(table))

    def pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def free_column(self, table):
        taken = self.tables.columns(table)
        return self.pick(name for name in COLUMNS if name not in taken)

    def any_column(self, table):
        return self.pick(name for name in self.tables.columns(table) if name in COLUMNS)

    def column_added(self, table):
        column = self.free_column(table)
        return column and f"ALTER TABLE {table} ADD {column} {self.pick(VALUES)}"

    def column_added_with_a_default(self, table):
        column, column_type = self.free_column(table), self.pick(VALUES)
        constant = f"{column_type} DEFAULT ({VALUES[column_type].format(3)})"
        definition = self.pick([constant, constant, "integer DEFAULT (random() * 9)::int"])
        return column and f"ALTER TABLE {table} ADD {column} {definition}"

    def column_dropped(self, table):
        column = self.any_column(table)
        return column and f"ALTER TABLE {table} DROP {column}"

    def column_renamed(self, table):
        column, name = self.any_column(table), self.free_column(table)
        return column and name and f"ALTER TABLE {table} RENAME {column} TO {name}"

    def type_changed_in_place(self, table):
        narrow = self.pick(name for name, was in self.tables.columns(table).items() if was == "numeric(8,2)")
        return f"ALTER TABLE {table} ALTER {narrow} TYPE numeric(12,2)" if narrow else self.big_retyped(table)

    def big_retyped(self, table):
        """Only a first limit on its length needs a rewrite."""
        limit = self.db.value(
            f"SELECT atttypmod FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attname = 'big'"
        )
        new_type = self.pick([f"varchar({limit + 1000})", f"varchar({limit + 1000})", "text"])
        if limit < 0:
            new_type = self.pick(["varchar", "text", "varchar(5000)"])
        return f"ALTER TABLE {table} ALTER big TYPE {new_type}; ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL"

    def type_changed_by_rewrite(self, table):
        column = self.any_column(table)
        retype = f"ALTER {column} DROP DEFAULT, ALTER {column} TYPE"
        choices = [f"{retype} integer USING length({column}::text)", f"{retype} text USING {column}::text || '!'"]
        choices = choices if column else []
        if kind_of(table) in ("keyed", "bag"):
            choices.append(f"ALTER id TYPE {self.pick(['int', 'bigint'])} USING id + 0")
        return choices and f"ALTER TABLE {table} {self.pick(choices)}"

    def composite_altered(self, table):
        name = self.pick("yz")
        if kind_of(table) != "keyed":
            return None
        is_there = self.db(f"SELECT FROM pg_attribute WHERE attrelid = 'point3'::regclass AND attname = '{name}'")
        return f"ALTER TYPE point3 DROP ATTRIBUTE {name}" if is_there else f"ALTER TYPE point3 ADD ATTRIBUTE {name} int"

    def enum_altered(self, table):
        if kind_of(table) != "named":
            return None
        labels = self.db.value("SELECT enum_range(NULL::mood)::text[]")
        new = f"mood{len(self.tables.log)}"
        # No write uses an added label: to add, use and rename one between two windows leaves no trace.
        rename = f"RENAME VALUE '{self.pick(labels)}' TO '{new}'"
        return "ALTER TYPE mood " + self.pick([rename, rename, f"ADD VALUE '{new}'"])

    def identity_changed(self, table):
        kind = kind_of(table)
        if kind == "bag" or table in self.tables.without_their_key():
            return None
        if kind == "parted":
            part = self.pick([table, "parted_low"])
            return f"ALTER TABLE {part} REPLICA IDENTITY {self.pick(['FULL', 'DEFAULT'])}"
        columns = self.key_columns(table) if self.for_events else self.pick([self.key_columns(table), "id, v"])
        index = f"CREATE UNIQUE INDEX {kind}_identity ON {table} ({columns});"
        create, identity = self.pick([("", "FULL"), ("", "DEFAULT"), (index, f"USING INDEX {kind}_identity")])
        return f"DROP INDEX IF EXISTS {kind}_identity; {create} ALTER TABLE {table} REPLICA IDENTITY {identity}"

    def key_columns(self, table):
        return "id, k" if kind_of(table) == "named" else "id"

    def key_dropped(self, table):
        """Then every row takes its neighbour's key, which the key would have refused."""
        if kind_of(table) not in ("keyed", "named") or table in self.tables.without_their_key():
            return None
        key = self.db.value(f"SELECT conname FROM pg_constraint WHERE conrelid = '{table}'::regclass AND contype = 'p'")
        number = "substr(id, 2)::int" if kind_of(table) == "named" else "id"
        return (
            f"ALTER TABLE {table} REPLICA IDENTITY FULL; DROP INDEX IF EXISTS {kind_of(table)}_identity;"
            f"ALTER TABLE {table} DROP CONSTRAINT {key};"
            f"UPDATE {table} SET v = DEFAULT, id = {key_sql(table, f'({number} + 1) % {len(KEYS)}')}"
        )

    def key_restored(self, table):
        return (
            f"DELETE FROM {table} a WHERE EXISTS (SELECT FROM {table} b WHERE b.id = a.id AND b.v > a.v);"
            f"ALTER TABLE {table} ADD PRIMARY KEY ({self.key_columns(table)}),"
            f" REPLICA IDENTITY {self.pick(['FULL', 'DEFAULT'])}"
        )

    def key_dropped_and_restored_at_once(self, table):
        dropped = self.key_dropped(table)
        return dropped and f"{dropped}; {self.key_restored(table)}"

    def set_unlogged(self, table):
        return None if kind_of(table) == "parted" else self.unlogging(table)

    def partition_unlogged(self, table):
        return self.unlogging(self.pick(self.tables.names("relispartition"))) if kind_of(table) == "parted" else None

    def unlogging(self, table):
        """Postgres refuses it for a table that a publication names."""
        if table in self.tables.unlogged():
            return None
        naming = f"pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = '{table}'::regclass"
        return (
            f"LOCK {table}; DO $$ DECLARE name text; BEGIN FOR name IN SELECT pubname FROM {naming} LOOP"
            f" EXECUTE format('ALTER PUBLICATION %I DROP TABLE {table}', name); END LOOP; END $$;"
            f"ALTER TABLE {table} SET UNLOGGED"
        )

    def partition_created(self, table):
        if kind_of(table) == "parted" and not self.tables.is_high_attached():
            return f"DROP TABLE IF EXISTS {HIGH}; CREATE TABLE {HIGH} PARTITION OF {table} {HIGH_BOUNDS}"

    def partition_attached(self, table):
        """The one that was detached if it still fits, or else a new one."""
        if kind_of(table) != "parted" or self.tables.is_high_attached():
            return None
        attach = f"ALTER TABLE {table} ATTACH PARTITION {HIGH} {HIGH_BOUNDS}"
        if HIGH in self.tables.names() and self.shape(HIGH) == self.shape(table):
            return attach
        create = f"DROP TABLE IF EXISTS {HIGH}; CREATE TABLE {HIGH} (LIKE {table} INCLUDING ALL);"
        fill = f"INSERT INTO {HIGH} (id, big) VALUES ({HIGH_KEYS[0]}, {TOASTED}), ({HIGH_KEYS[1]}, NULL);"
        return create + ("" if self.for_events else self.pick([fill, fill, ""])) + attach

    def shape(self, table):
        return self.db(
            f"SELECT attname, atttypid, atttypmod FROM pg_attribute WHERE attrelid = '{table}'::regclass"
            " AND NOT attisdropped ORDER BY attname"
        )

    def removal(self, table, statement):
        if kind_of(table) == "parted" and self.tables.is_high_attached():
            return f"DELETE FROM {HIGH}; {statement}" if self.for_events else statement

    def partition_detached(self, table):
        return self.removal(table, f"ALTER TABLE {table} DETACH PARTITION {HIGH}")

    def partition_dropped(self, table):
        return self.removal(table, f"DROP TABLE {HIGH}")

    def partition_truncated(self, table):
        return f"TRUNCATE {self.pick(self.tables.names('relispartition'))}" if kind_of(table) == "parted" else None

    def table_renamed(self, table):
        return f"ALTER TABLE {table} RENAME TO {table}_renamed" if table == kind_of(table) else None

    def table_renamed_back(self, table):
        return f"ALTER TABLE {table} RENAME TO {kind_of(table)}" if table != kind_of(table) else None

    def table_truncated(self, table):
        return f"TRUNCATE {table}; {self.refill(table)}"

    def refill(self, table):
        return f"INSERT INTO {table} (id, big) SELECT {key_sql(table, 'n')}, {TOASTED} FROM generate_series(1, 17, 3) n"

    def table_created_again(self, table):
        return f"DROP TABLE {table}; {self.tables.creation(table)}; {self.refill(table)}"

    def table_vacuumed(self, table):
        return f"VACUUM FULL {table}"

    def toasted_row_moved(self, table):
        """The log lacks its TOASTed value, and what follows makes that hard to look up."""
        if kind_of(table) == "bag":
            return None
        old, new = (key_sql(table, number) for number in self.random.sample(self.tables.numbers(table), 2))
        insert = f"INSERT INTO {table} (id, big) VALUES ({{}}, {TOASTED})"
        replace = f"DELETE FROM {table} WHERE id = {new}; {insert.format(new)}"
        return (
            f"DELETE FROM {table} WHERE id IN ({old}, {new}); {insert.format(old)};"
            f"UPDATE {table} SET id = {new}, v = DEFAULT WHERE id = {old};"
            + self.pick([replace, self.big_retyped(table), self.big_retyped(table)])
        )
