"""Writes a stream as tidegate 0.1.0 did."""


def chain_by_id(reader, messages, stored=0):
    """Each (subject, body, headers) expects the id of the one before, and the stream's first expects sequence 0."""

    async def publish(jetstream):
        for number, (subject, body, headers) in enumerate(messages, stored + 1):
            chained = {"Nats-Expected-Last-Msg-Id": f"1-writer-{number - 1}"}
            expectation = chained if number > 1 else {"Nats-Expected-Last-Sequence": "0"}
            await jetstream.publish(
                subject, body, headers=headers | expectation | {"Nats-Msg-Id": f"1-writer-{number}"}
            )

    reader.call(publish)
