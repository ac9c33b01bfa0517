"""Runs one task on a labharness box, with pika alone: python caller.py CALLER CALLEE TASK.json

The broker's URL is in LABHARNESS_BROKER. Progress goes to standard error, and the result to standard output.
"""

import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pika

Json = dict[str, Any]


def run(url: str, caller: str, callee: str, task: Json) -> Iterator[Json]:
    """Submits the task, and yields each of its messages once."""
    queue, message_id = f"hcp.evt.{caller}", str(uuid.uuid4())
    submission = {
        "hcp_version": "1.0",
        "message_id": message_id,
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "session_id": None,
        "type": "task_submit",
        "payload": {"inputs": {}, **task, "caller_id": caller},
    }
    properties = pika.BasicProperties(
        message_id=message_id,
        type="task_submit",
        content_type="application/json",
        content_encoding="utf-8",
        delivery_mode=2,
        user_id=unquote(urlsplit(url).username or "guest"),  # The broker vouches for this, and the box insists on it.
    )
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "hcp.events", f"{caller}.#")
        channel.confirm_delivery()
        channel.basic_publish("hcp.commands", callee, json.dumps(submission), properties, mandatory=True)

        session: str | None = None
        seen: set[str] = set()
        for delivery, _, body in channel.consume(queue):
            assert delivery and delivery.delivery_tag and body
            message = json.loads(body)
            if message["payload"].get("in_reply_to") == message_id:
                session = message["session_id"]
            elif session is None or message["session_id"] != session:
                # Another task's, so it goes back for whoever follows that.
                connection.call_later(1, partial(channel.basic_nack, delivery.delivery_tag))
                continue
            if message["message_id"] not in seen:
                seen.add(message["message_id"])
                yield message
            channel.basic_ack(delivery.delivery_tag)
            if message["type"] == "task_rejected" or message["payload"].get("event_type") == "session_closed":
                return


def main(caller: str, callee: str, file: str) -> int:
    has_completed = False
    for message in run(os.environ["LABHARNESS_BROKER"], caller, callee, json.loads(Path(file).read_bytes())):
        payload = message["payload"]
        if message["type"] == "event":
            print(payload["event_type"], repr(payload["data"].get("message", "")), file=sys.stderr)
        elif message["type"] != "task_accepted":
            print(json.dumps(payload, indent=2))
            has_completed = message["type"] == "task_completed"
    return 0 if has_completed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
