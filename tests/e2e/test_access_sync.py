"""The registry's tags in Lake Formation, read back with boto3."""

import json
import time

import pytest

from harness.lambda_api import Lambda

REASON = "as the review decided"
OBJECTS = ["t", "t__base", "t__changes", "t__current"]
WRITES = ("/AddLFTagsToResource", "/RemoveLFTagsFromResource", "/CreateLFTag", "/UpdateLFTag")


class Catalog:
    """One Glue database's LF-tags."""

    def __init__(self, client, database):
        self.client, self.database = client, database

    def resource(self, table, column=None):
        named = {"DatabaseName": self.database, "Name": table}
        return {"TableWithColumns": named | {"ColumnNames": [column]}} if column else {"Table": named}

    def add(self, key, value, *place):
        tags = [{"TagKey": key, "TagValues": [value]}]
        assert self.client.add_lf_tags_to_resource(Resource=self.resource(*place), LFTags=tags)["Failures"] == []

    def remove(self, key, value, *place):
        tags = [{"TagKey": key, "TagValues": [value]}]
        assert self.client.remove_lf_tags_from_resource(Resource=self.resource(*place), LFTags=tags)["Failures"] == []

    def tags(self, table, key="sensitivity"):
        """The table's value under "", and those of the columns that have their own."""
        found = self.client.get_resource_lf_tags(Resource=self.resource(table), ShowAssignedLFTags=True)
        places = {"": found["LFTagsOnTable"]} | {
            column["Name"]: column["LFTags"] for column in found["LFTagsOnColumns"]
        }
        return {place: tag["TagValues"][0] for place, tags in places.items() for tag in tags if tag["TagKey"] == key}

    def forget_definitions(self):
        for tag in self.client.list_lf_tags()["LFTags"]:
            self.client.delete_lf_tag(TagKey=tag["TagKey"])


@pytest.fixture
def catalog(aws, name):
    catalog = Catalog(aws.client("lakeformation"), name)
    catalog.forget_definitions()
    return catalog


@pytest.fixture
def acl(tidegate, on_aws, name):
    """Knows nothing of the source or the lake."""
    return tidegate.but(on_aws["environment"], catalog=on_aws["catalog"], registry=f"dynamodb://{name}-registry")


@pytest.fixture
def classified(db, cloud, acl, catalog):
    """An internal database, whose column t.v is PII."""
    cloud.drain()
    tag(acl, db.name, "sensitivity=internal")
    tag(acl, f"{db.name}.public.t.v", "sensitivity=PII")


def tag(acl, resource, *tags, **options):
    return acl.run("acl", "set", resource, tag=list(tags), reason=REASON, **options)


def reconcile(acl, command, code, **options):
    done = acl.attempt("acl", command, **options)
    assert done.returncode == code, done.stderr or done.stdout
    return json.loads(done.stdout)


def history(acl, resource):
    return acl.run("acl", "history", resource)["history"]


def assert_in_line(catalog):
    assert catalog.tags("t") == {"": "internal", "v": "pii"}
    for table in OBJECTS[1:]:
        assert catalog.tags(table) == {"": "internal", "v": "pii", "__exact": "pii"}, table


def test_drift_is_found_and_healed_and_other_peoples_tags_stay(classified, db, acl, catalog, proxy, glue, name):
    proxy.requests.clear()
    planned = reconcile(acl, "diff", 2)
    assert not [r for r in proxy.requests if r.path in WRITES or r.target.endswith(("PutItem", "UpdateItem", "Items"))]
    assert reconcile(acl, "sync", 3)["steps"] == planned["steps"]
    assert_in_line(catalog)
    assert reconcile(acl, "diff", 0)["status"] == reconcile(acl, "sync", 0)["status"] == "clean"

    catalog.client.create_lf_tag(TagKey="team", TagValues=["finance"])
    glue.create_table(DatabaseName=name, TableInput={"Name": "theirs"})
    catalog.add("team", "finance", "t")
    catalog.add("team", "finance", "t", "v")
    catalog.add("sensitivity", "public", "theirs")
    assert reconcile(acl, "diff", 0)["steps"] == []
    catalog.add("sensitivity", "public", "t")
    catalog.add("sensitivity", "public", "t__changes", "__op")
    catalog.remove("sensitivity", "pii", "t__base", "v")
    assert [(step["action"], step["object"], step.get("columns")) for step in reconcile(acl, "diff", 2)["steps"]] == [
        ("add_lf_tag", "t", None),
        ("add_lf_tag", "t__base", ["v"]),
        ("remove_lf_tag", "t__changes", ["__op"]),
    ]
    assert "sensitivity=internal (was public) on t\n" in acl.attempt("acl", "sync", json=None).stdout
    assert_in_line(catalog)

    tag(acl, db.name, unset="sensitivity")
    tag(acl, f"{db.name}.public.t.v", unset="sensitivity")
    assert reconcile(acl, "sync", 3)["unclassified"] == [f"{db.name}.public.t"]
    assert [catalog.tags(table) for table in OBJECTS] == [{}] * 4
    assert catalog.tags("t", "team") == {"": "finance", "v": "finance"} and catalog.tags("theirs") == {"": "public"}


def test_a_reader_who_lacks_one_columns_tag_may_select_the_current_tables_others(
    classified, db, cloud, acl, catalog, glue, name
):
    def open_to_internal():
        """A column has its table's tag unless it has its own."""
        tags, table = catalog.tags("t__current"), glue.get_table(DatabaseName=name, Name="t__current")["Table"]
        columns = [column["Name"] for column in table["StorageDescriptor"]["Columns"]]
        return [column for column in columns if tags.get(column, tags[""]) == "internal"]

    reconcile(acl, "sync", 3)
    assert open_to_internal() == ["id", "__changed_at"]
    db("INSERT INTO t VALUES (1, 'a')")
    cloud.drain()
    assert reconcile(acl, "diff", 0)["steps"] == []
    tag(acl, f"{db.name}.public.t.card", "sensitivity=PCI")
    db("ALTER TABLE t ADD card text, ADD n int", "UPDATE t SET card = '4111', n = 1")
    cloud.drain()
    reconcile(acl, "sync", 3)
    assert catalog.tags("t__current") == {"": "internal", "v": "pii", "card": "pci", "__exact": "pci"}
    assert open_to_internal() == ["id", "n", "__changed_at"]


def test_a_sync_killed_at_any_write_has_audited_it_and_finishes_on_the_next_run(classified, db, acl, catalog, proxy):
    table, steps = f"{db.name}.public.t", len(reconcile(acl, "diff", 2)["steps"])
    running = []

    def kill_after_a_write(request):
        if request.path in WRITES:
            running[-1].kill()

    proxy.after = kill_after_a_write
    while not running or running[-1].returncode < 0:
        assert len(running) <= 2 * steps
        running.append(acl.spawn("acl", "sync"))
        running[-1].communicate()
        audited = {(it["detail"].get("object"), *it["detail"].get("columns", [])) for it in history(acl, table)}
        for name in OBJECTS:
            tags = catalog.tags(name)
            assert "" not in tags or "v" in tags, "a column was open under its table's laxer tag"
            assert "" not in tags or (name,) in audited
            assert "v" not in tags or any(place[0] == name and "v" in place for place in audited)
    assert len(running) > 2 and running[-1].returncode == 0
    assert_in_line(catalog)


def test_no_step_is_taken_without_its_audit_record(classified, acl, catalog, proxy):
    proxy.before = lambda request: 403 if request.target.endswith("PutItem") else None
    assert "dynamodb:PutItem" in acl.refused("acl", "sync", code=2)
    assert not [request for request in proxy.requests if request.path in WRITES]


def test_a_refusal_for_one_object_holds_up_no_other(classified, acl, catalog, proxy):
    proxy.before = lambda request: 403 if request.path in WRITES and b'"t__base"' in request.body else None
    assert "lakeformation:AddLFTagsToResource on glue://" in acl.refused("acl", "sync", code=2)
    assert [catalog.tags(table).get("") for table in OBJECTS] == ["internal", None, "internal", "internal"]
    proxy.before = lambda request: 403 if request.path == "/GetResourceLFTags" else None
    assert "GetResourceLFTags" in acl.refused("acl", "diff", code=1)


def test_a_wrong_address_removes_no_tag(classified, acl, catalog, s3, name):
    reconcile(acl, "sync", 3)
    assert "is empty or missing" in acl.refused("acl", "sync", code=2, registry=None)
    assert "is empty or missing" in acl.refused("acl", "diff", code=1, registry="dynamodb://mistyped")
    assert "no database glue://mistyped" in acl.refused("acl", "sync", code=2, catalog="glue://mistyped")
    assert "no catalog is set" in acl.refused("acl", "diff", code=1, catalog=None)
    s3.delete_object(Bucket=name, Key="cdc/app/manifest.json")
    assert "it has no manifest.json" in acl.refused("acl", "sync", code=2)
    assert_in_line(catalog)


def test_the_scheduled_sync_takes_back_an_expired_override(classified, db, acl, catalog, s3, name):
    s3.put_object(Bucket=name, Key="policy.yml", Body="taxonomy: {sensitivity: [public, internal, PII, locked]}")
    catalog.client.create_lf_tag(TagKey="sensitivity", TagValues=["public", "theirs"])
    acl, table = acl.but(taxonomy=f"s3://{name}/policy.yml"), f"{db.name}.public.t"
    with Lambda(acl, "access") as function:
        acl.run("acl", "override", table, tag="sensitivity=locked", reason="incident 4711", expires="1h")
        assert function.invoke({})["status"] == "healed"
        assert catalog.tags("t") == {"": "locked", "v": "pii"}
        acl.run("acl", "override", table, tag="sensitivity=locked", reason="incident 4711", expires="1s")
        time.sleep(1)
        assert function.invoke({})["expired"] == [{"resource_id": table, "tags": {"sensitivity": "locked"}}]
        assert_in_line(catalog)
        report = function.invoke({})
        assert (report["status"], report["expired"]) == ("clean", [])
    assert [record["version"] for record in history(acl, table) if record["action"] == "expire_override"] == [3]
    defined = catalog.client.get_lf_tag(TagKey="sensitivity")["TagValues"]
    assert sorted(defined) == ["internal", "locked", "pii", "public", "theirs"]
    del acl.options["registry"]
    with Lambda(acl, "access") as function:
        assert function.invoke({})["errorType"] == "ConfigurationError"


def test_a_tag_reaches_its_column_under_every_name_that_the_lake_gives_it(empty_db, cloud, acl, catalog):
    db, table = empty_db, f'{empty_db.name}.public."a.b"'
    db('CREATE TABLE "a.b" (id int PRIMARY KEY, v text, "V" text, "e.mail" text, pin int, old text)')
    cloud.drain()
    db("""INSERT INTO "a.b" VALUES (1, 'a', 'b', 'c', 4, 'e')""")
    cloud.drain()
    db('ALTER TABLE "a.b" ALTER pin TYPE text', 'ALTER TABLE "a.b" RENAME old TO new')
    cloud.catch_up()
    tag(acl, table, "sensitivity=internal")
    for column, value in [("V", "PII"), ('"e.mail"', "confidential"), ("pin", "PCI"), ("id", "public"), ("old", "PII")]:
        tag(acl, f"{table}.{column}", f"sensitivity={value}")
    assert reconcile(acl, "sync", 3)["unmatched"] == [f"{table}.old"]
    current = {"": "internal", "id": "public", "v_2": "pii", "e_mail": "confidential", "pin": "pci"}
    assert catalog.tags("a_b") == current
    assert catalog.tags("a_b__current") == current | {"__exact": "pci"}
    assert catalog.tags("a_b__changes") == current | {"pin_2": "pci", "old": "pci", "__exact": "pci"}


def test_a_fields_tag_covers_the_whole_document(mongo, tidegate, on_aws, acl, catalog):
    mongo.app.users.insert_one({"_id": 1, "name": "a", "email": "b"})
    tidegate.but(source=mongo.url(), **on_aws).catch_up()
    tag(acl, "app", "sensitivity=internal")
    tag(acl, "app.users.email", "sensitivity=PII")
    tag(acl, "app.users.card", "sensitivity=PCI")
    assert reconcile(acl, "sync", 3)["unmatched"] == []
    assert catalog.tags("app_users") == {"": "internal", "email": "pii", "document": "pci"}
    assert catalog.tags("app_users__current") == catalog.tags("app_users") | {"__exact": "pci"}


def test_one_lax_field_does_not_open_a_document_that_is_otherwise_untagged(mongo, tidegate, on_aws, acl, catalog):
    mongo.app.users.insert_one({"_id": 1, "name": "a", "email": "b"})
    tidegate.but(source=mongo.url(), **on_aws).catch_up()
    tag(acl, "app.users.name", "sensitivity=public")
    reconcile(acl, "sync", 3)
    assert catalog.tags("app_users") == {"name": "public", "document": "pci"}


def test_a_sync_that_cannot_rank_two_values_changes_nothing(classified, acl, catalog):
    reconcile(acl, "sync", 3)
    (acl.folder / "other.yml").write_text("taxonomy: {sensitivity: [open, secret]}")
    assert "open, secret" in acl.refused("acl", "sync", taxonomy="other.yml", code=2)
    assert_in_line(catalog)
    assert acl.attempt("acl", "diff", "--bogus").returncode == 1
