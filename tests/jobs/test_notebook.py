import nbclient
import nbformat
import pytest

from logs import top_errors


class Watched(nbclient.NotebookClient):
    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            self.lines.append(message["content"]["data"]["text/plain"])
        return super().process_message(message, cell, index)


@pytest.mark.slow
def test_a_notebook_shows_a_bar_without_widgets_and_clears_it(slow_job):
    code = (slow_job.folder / "job.py").read_text().replace('os.write(2, f"<<{name}>>".encode())', "pass")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    client = Watched(notebook, kernel_name="python3", resources={"metadata": {"path": str(slow_job.folder)}})
    client.lines = []

    client.execute()

    printed = "".join(output.get("text", "") for output in notebook.cells[0].outputs)
    assert repr(top_errors(slow_job)) in printed
    assert "Warning" not in printed
    assert any("█" in line and "parse: " in line and ", about" in line for line in client.lines)
    assert client.lines[-1] == ""
