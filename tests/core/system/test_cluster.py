"""No Ray process is started here."""

from sentinode.system.cluster import private_head


def test_a_private_head_cannot_start_the_server_that_asks_the_clouds():
    with private_head():
        from ray._private.node import Node

        # Ray's own method would fail on a node that is None.
        assert Node.start_api_server(None, include_dashboard=False, raise_on_failure=False) is None
        assert "start_api_server" in Node.start_head_processes.__code__.co_names
    assert Node.start_api_server.__module__ == "ray._private.node"
