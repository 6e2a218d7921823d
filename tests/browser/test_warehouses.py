import json

from playwright.sync_api import expect


def test_an_export_is_imported_and_its_query_shows_on_the_tasks_page(page, ingest_run, tmp_path):
    ingest_run("orders", "r0")
    rows = [
        {"sql": sql, "time": "2026-03-01 06:00", "tag": {"dag_id": "orders", "task_id": task_id, "run_id": "r0"}}
        for task_id, sql in [("load", "DELETE FROM a WHERE b = '<b>'"), ("load", "CALL f()"), ("<i>", "SELECT 1")]
    ]
    (tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, rows)))
    page.goto("/warehouses")
    page.get_by_role("button", name="Add warehouse").click()
    page.get_by_label("Name", exact=True).fill("dwh")
    page.get_by_label("Kind").select_option("export")
    page.get_by_label("Namespace").fill("redshift://cluster")
    page.get_by_role("button", name="Add", exact=True).click()
    page.get_by_role("button", name="Import").click()
    page.get_by_label("File", exact=True).set_input_files(tmp_path / "history.jsonl")
    page.get_by_role("dialog").get_by_role("button", name="Import").click()
    expect(page.get_by_text("3 new queries, 2 matched.")).to_be_visible()
    expect(page.get_by_role("cell", name="orders / <i>")).to_be_visible()
    expect(page.get_by_text("CALL runs code that is not in the statement")).to_be_visible()

    page.goto("/task?source=prod&dag_id=orders&run_id=r0&task_id=load")
    expect(page.get_by_text("DELETE FROM a WHERE b = '?'")).to_be_visible()
    page.get_by_role("link", name="public.a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("public.a")
