"""Label each line through the `openai` client: `paid_calls.py CONTENDER PATH URL CONCURRENCY`."""

import asyncio
import hashlib
import sys
from pathlib import Path

from openai import AsyncOpenAI, OpenAI

contender, path, url, concurrency = *sys.argv[1:4], int(sys.argv[4])
client = (OpenAI if contender == "def" else AsyncOpenAI)(base_url=url, api_key="none")


def request(text):
    return client.chat.completions.create(model="small", messages=[{"role": "user", "content": text}])


def label(text):
    return request(text).choices[0].message.content


async def label_async(text):
    return (await request(text)).choices[0].message.content


async def gathered(texts):
    slots = asyncio.Semaphore(concurrency)

    async def limited(text):
        async with slots:
            return await label_async(text)

    return await asyncio.gather(*map(limited, texts))


if contender == "asyncio.gather":
    labels = asyncio.run(gathered(Path(path).read_text().splitlines()))
else:
    import cachemgr_client as cm

    step = cm.op(label if contender == "def" else label_async, keep=True, concurrency=concurrency)
    labels = cm.read_text(path).map(step).collect()
print(hashlib.sha256(repr(labels).encode()).hexdigest())
