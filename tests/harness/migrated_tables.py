"""Tables of each kind for DDL to act on (keyed, keyed by text, keyless, partitioned), and seeded writes to them.

All that is known of them is read from the catalog, because a crash may undo the last few statements.
"""

# A table's name starts with its kind. Every write gives `v` a new value, but in `bag`, whose rows may be equal.
VERSION = "v int NOT NULL DEFAULT nextval('versions')"
CREATE = {
    "keyed": f"CREATE TABLE {{0}} (id int PRIMARY KEY, {VERSION}, big text, nest nested, a int)",
    "named": f"CREATE TABLE {{0}} (id text COLLATE linguistic, k int DEFAULT 0, {VERSION}, big text, feeling mood,"
    " PRIMARY KEY (id, k))",
    "bag": "CREATE TABLE {0} (id int, v int DEFAULT 0, big text, a int); ALTER TABLE {0} REPLICA IDENTITY FULL",
    "parted": f"CREATE TABLE {{0}} (id int PRIMARY KEY, {VERSION}, big text, a int) PARTITION BY RANGE (id);"
    "CREATE TABLE parted_low PARTITION OF {0} FOR VALUES FROM (0) TO (18)",
}
SHARED = """
    CREATE SEQUENCE versions;
    CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
    CREATE TYPE point3 AS (x int, y int);
    CREATE DOMAIN checked_point AS point3;
    CREATE TYPE nested AS (one checked_point, many point3[])"""
POINT = "jsonb_build_object('x', {0}, 'y', {0} + 1, 'z', {0} + 2)"
# Each type, and a value of it made from a small integer.
VALUES = {
    "integer": "{0}",
    "bigint": "{0} * 5000000000",
    "text": "'it''s ' || {0}",
    "numeric(8,2)": "{0} / 4.0",
    "numeric(12,2)": "{0} / 4.0",
    "boolean": "{0} % 2 = 0",
    "date": "DATE '2026-01-01' + {0}",
    "text[]": "ARRAY['a,b', NULL, {0}::text]",
    "mood": "(enum_range(NULL::mood))[{0}]",
    "point3": f"jsonb_populate_record(NULL::point3, {POINT})",
    "nested": f"jsonb_populate_record(NULL::nested, jsonb_build_object('one', {POINT}, 'many', ARRAY[{POINT}]))",
}
KEYS, HIGH_KEYS = range(25), range(18, 25)
# The partition that comes and goes. While it is detached, it is a table like any other.
HIGH = "parted_high"
TOASTED = "rpad(nextval('versions')::text, 4000, 'b')"


def kind_of(table):
    return table.partition("_")[0]


def key_sql(table, number):
    """The key that the SQL expression `number` stands for."""
    return f"(substr('aÉz', ({number}) % 3 + 1, 1) || ({number}))" if kind_of(table) == "named" else f"({number})"


class MigratedTables:
    def __init__(self, db, chance, kinds):
        self.db, self.random, self.kinds, self.log = db, chance, kinds, []
        db.create_collation()
        self.run(SHARED)
        for kind in kinds:
            self.run(self.creation(kind))
            for number in KEYS[:14]:
                self.run(self.insertion(kind, number))

    def run(self, transaction):
        self.log.append(f"{transaction};")
        self.db(transaction)

    def creation(self, table):
        return f"{CREATE[kind_of(table)].format(table)}; ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL"

    def names(self, condition="NOT relispartition"):
        found = self.db(
            "SELECT relname FROM pg_class c WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')"
            f" AND {condition} ORDER BY relname"
        )
        return [name for (name,) in found if kind_of(name) in self.kinds]

    def roots(self):
        return [name for name in self.names() if name != HIGH]

    def unlogged(self):
        return self.names("relpersistence = 'u'")

    def without_their_key(self):
        keyless = self.names("NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)")
        return [name for name in keyless if kind_of(name) != "bag"]

    def is_high_attached(self):
        return HIGH in self.names("relispartition")

    def columns(self, table):
        """The types of all but the key, `v` and `big`."""
        found = self.db(
            f"SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass"
            " AND attnum > 0 AND NOT attisdropped AND attname NOT IN ('id', 'k', 'v', 'big') ORDER BY attnum"
        )
        return dict(found)

    def numbers(self, table):
        """Those of the keys that it has room for."""
        if table == HIGH:
            return HIGH_KEYS
        return KEYS[: HIGH_KEYS.start] if kind_of(table) == "parted" and not self.is_high_attached() else KEYS

    def value(self, column_type):
        number = self.random.randrange(4)
        return VALUES[column_type].format(number) if number else "NULL"

    def assignments(self, table, share_with_big):
        columns = self.columns(table).items()
        values = {name: self.value(column_type) for name, column_type in columns if self.random.random() < 0.7}
        if self.random.random() < share_with_big:
            values["big"] = self.random.choice([TOASTED, TOASTED, "'small'"])
        return values | {"v": "DEFAULT"}

    def insertion(self, table, number):
        values = {"id": key_sql(table, number)} | self.assignments(table, 0.7)
        return f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join(values.values())}) ON CONFLICT DO NOTHING"

    def write(self, table):
        number, other_number = self.random.choices(self.numbers(table), k=2)
        key, other = key_sql(table, number), key_sql(table, other_number)
        changed = ", ".join(f"{name} = {value}" for name, value in self.assignments(table, 0.2).items())
        is_free = f"NOT EXISTS (SELECT FROM {table} WHERE id = {other})"
        statements = {
            self.insertion(table, number): 6,
            f"UPDATE {table} SET {changed} WHERE id >= {key}": 2,
            f"UPDATE {table} SET {changed} WHERE id = {key}": 3,
            f"DELETE FROM {table} WHERE ctid = (SELECT min(ctid) FROM {table} WHERE id = {key}) AND id = {key}": 4,
            f"UPDATE {table} SET id = {other}, v = DEFAULT WHERE id = {key} AND {is_free}": 5,
        }
        self.run(self.random.choices(list(statements), list(statements.values()))[0])
