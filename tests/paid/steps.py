"""A step that asks the paid service through the real `openai` client, in this process and as a script."""

import textwrap
from collections import Counter

from openai import AsyncOpenAI, OpenAI

import cachemgr_client as cm
from paid_service import PROMPT, answer

TEXTS = [f"text {n}" for n in range(40)]
LABELS = [answer(PROMPT, text) for text in TEXTS]
ONCE_EACH = Counter(TEXTS)


def chat(prompt, text):
    return [{"role": "system", "content": prompt}, {"role": "user", "content": text}]


def asker(account, flavour, prompt=PROMPT, api_key="sk-first"):
    """The client's own retries are off, so that every request is one that cachemgr asked for."""
    client = {"sync": OpenAI, "async": AsyncOpenAI}[flavour](
        base_url=account.url, api_key=api_key, max_retries=0
    )

    def label(text):
        reply = client.chat.completions.create(model="small", messages=chat(prompt, text))
        return reply.choices[0].message.content

    async def label_async(text):
        reply = await client.chat.completions.create(model="small", messages=chat(prompt, text))
        return reply.choices[0].message.content

    return label if flavour == "sync" else label_async


def labeller(account, flavour, prompt=PROMPT, **options):
    return cm.op(asker(account, flavour, prompt), **{"name": "label", "keep": True} | options)


def texts():
    return cm.from_items(TEXTS)


def write_paid_job(
    project, account, flavour, options="", setup="", decorator="", before="pass", after="pass"
):
    """`job.py` labels `texts.txt` through a global client. Returns the variables to run it with.

    `before` and `after` are statements around the request, in which `await_` awaits where that is needed.
    """
    project.write("texts.txt", "".join(f"{text}\n" for text in TEXTS))
    code = f"""
        import openai

        client = openai.{"OpenAI" if flavour == "sync" else "AsyncOpenAI"}(max_retries=0)
        {setup}

        @cm.op(keep=True, {options})
        {decorator}
        {"def" if flavour == "sync" else "async def"} label(text):
            mark("label")
            {before}
            messages = [{{"role": "system", "content": {PROMPT!r}}}, {{"role": "user", "content": text}}]
            reply = await_ client.chat.completions.create(model="small", messages=messages)
            {after}
            return reply.choices[0].message.content

        show(cm.read_text("texts.txt").map(label).collect())
    """
    project.write_job(textwrap.dedent(code).replace("await_ ", "" if flavour == "sync" else "await "))
    return {"OPENAI_BASE_URL": account.url, "OPENAI_API_KEY": "sk-first"}
