"""Small inputs in the shapes that shops export, each with its right result."""

from pathlib import Path

import pytest
from prepare_support import prepared

from dhsl_dist.errors import UserError

CASES = Path(__file__).with_name("cases")
SESSIONS = {"user": "session", "item": "events.aid", "behavior": "events.type", "time": "events.ts"}
SHOPIFY = {"user": "Email", "item": "Lineitem_sku", "time": "Created_at"}
GA4 = {"view_item": 5, "add_to_cart": 1, "purchase": 4}

# The file, its settings, its users, items and pairs, and other fields of the manifest.
READ = [
    ("nested-product-object.jsonl", {}, (3, 3, 5), {}),
    ("ga4-items-list.jsonl", {"columns": {"item": "items.item_id"}}, (4, 3, 7), {"behaviors": GA4}),
    ("ga4-items-list.jsonl", {}, (4, 3, 7), {"behaviors": GA4}),
    (
        "nested-sessions.jsonl",
        {"columns": SESSIONS},
        (5, 4, 10),
        {"behaviors": {"clicks": 9, "carts": 2, "orders": 2}},
    ),
    ("delta-table", {}, (2, 3, 4), {"rows_read": 4}),
    ("quote-swallows-rows.tsv", {"quote": "none"}, (3, 4, 6), {"rows_read": 6}),
    ("quote-swallows-rows.tsv", {"quote": '"'}, (2, 2, 3), {"rows_read": 3}),
    ("backslash-quote-all-quoted.csv", {}, (3, 4, 5), {}),
    ("time-space-offset.csv", {"columns": SHOPIFY}, (3, 3, 6), {}),
    ("space-separated.txt", {}, (3, 3, 6), {}),
    ("adjacency.txt", {"adjacency": True}, (5, 5, 12), {}),
    ("json-array.json", {}, (3, 3, 5), {"behaviors": {"product viewed": 4, "product added": 2}}),
    (
        "file-per-behaviour",
        {"target": "buy", "columns": {"behavior": "filename"}},
        (3, 3, 6),
        {"behaviors": {"view": 6, "cart": 3, "buy": 2}},
    ),
    ("label-zero.csv", {}, (3, 3, 3), {"rows_skipped": 5}),
    ("label-zero.csv", {"keep_negative": True}, (3, 4, 8), {"rows_skipped": 0}),
    ("returns.csv", {}, (3, 3, 5), {"rows_skipped": 2}),
    ("not-set-item.csv", {}, (4, 3, 7), {"rows_skipped": 2}),
    ("guest-zero.csv", {}, (3, 3, 4), {"rows_skipped": 12}),
    ("guest-zero.csv", {"ids_as_written": True}, (4, 12, 16), {}),
    ("empty-user-id-beside-pseudo-id.csv", {"columns": {"user": "user_pseudo_id"}}, (4, 3, 7), {}),
]
SAID = {
    "time-space-offset.csv": "first 2025-03-01T14:10:00Z",
    "guest-zero.csv": "user '0'",
    "returns.csv": "2 with a negative quantity",
}
REFUSED = [
    (
        "nested-product-object.jsonl",
        {"columns": {"item": "product"}},
        "data.columns.item=product.id",
    ),
    ("ga4-items-list.jsonl", {"columns": {"item": "items"}}, "data.columns.item=items.item_id"),
    (
        "nested-sessions.jsonl",
        {"columns": {"user": "session"}},
        "(?s)events.aid.*data.columns.item=",
    ),
    ("delta-table/*.parquet", {}, "is a Delta table"),
    ("quote-swallows-rows.tsv", {}, "line 3.*data.quote=none"),
    ("stray-number-in-dates.csv", {"split": {"kind": "time"}}, "line 4: '81'"),
    ("adjacency.txt", {}, "data.adjacency=true"),
    ("file-per-behaviour", {"target": "buy"}, "data.columns.behavior=filename"),
    ("empty-user-id-beside-pseudo-id.csv", {}, "data.columns.user=user_pseudo_id"),
]


@pytest.mark.parametrize(("name", "settings", "counts", "fields"), READ)
def test_an_export_is_read(name, settings, counts, fields, tmp_path):
    dataset = prepared(CASES / name, tmp_path, **settings)
    manifest = dataset.manifest
    assert (manifest.users, manifest.items, manifest.pairs) == counts
    assert {field: getattr(manifest, field) for field in fields} == fields
    assert SAID.get(name, "Prepared") in dataset.report


@pytest.mark.parametrize(("name", "settings", "message"), REFUSED)
def test_a_refusal_names_the_remedy(name, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        prepared(CASES / name, tmp_path, **settings)
