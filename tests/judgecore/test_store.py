from judgecore.store import state


def test_a_named_value_is_replaced(database):
    with database.write() as connection:
        state.put(connection, "cursor", {"at": 1})
        state.put(connection, "cursor", {"at": 2, "text": "a\0b"})
    with database.read() as connection:
        assert state.get(connection, "cursor") == {"at": 2, "text": "a\0b"}
        assert state.get(connection, "other") is None
