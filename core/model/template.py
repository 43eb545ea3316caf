"""Turn conversations into tokens, with the model's chat template or as a plain transcript."""

import re
from functools import cached_property
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from data.corpus import ROLES, Message, Messages, transcript
from data.errors import Refusal

Tokens = tuple[int, ...]
SYSTEM, QUERY = Message("system", "{system}"), Message("user", "{query}")
ANSWER = Message("assistant", "{answer}")
# Openings that a tokenizer may join to the text before them.
PROBES = ("A", "1", " b", "\nc", "\n\nd", "(e")
NEXT_TURN = re.compile(rf"\n\s*(?:{'|'.join(role.capitalize() for role in ROLES)}):")


class Template:
    """A conversation with no system message gets none, whatever the template would insert."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.is_chat = tokenizer.chat_template is not None
        self._prefixes: dict[Messages, Tokens] = {}

    def describe(self) -> dict[str, str]:
        """What a store records of its template."""
        inserted = self._default_system_turn
        return {
            "template": "the model's chat template" if self.is_chat else "plain transcript",
            "bare_query_prompt": self._render((QUERY,), answering=True),
            "default_system_prompt": f"suppressed: {inserted}" if inserted else "none found",
            "system_messages": "as given"
            if self._takes_system
            else "joined to the first user turn",
        }

    def prefix(self, messages: Messages) -> Tokens:
        """The tokens that begin this prefix's contexts, whatever the query.

        They are the templated prefix. Where the template sets a prefix out differently once a
        query follows, they are all that precedes the query. An empty prefix has the start token.
        """
        if messages not in self._prefixes:
            self._prefixes[messages] = self._find_prefix(messages)
        return self._prefixes[messages]

    def split(self, messages: Messages, query: str) -> tuple[Tokens, Tokens]:
        """The context, generation prompt included, as the prefix's tokens and the rest."""
        prefix, context = self.prefix(messages), self._context(messages, query)
        if not prefix or context[: len(prefix)] != prefix:
            raise Refusal(
                f"The template leaves no boundary between the prefix and the query {query!r:.60}. "
                "Change how the query begins, or use a model with another template."
            )
        return prefix, context[len(prefix) :]

    def answer(self, text: str) -> Tokens:
        """The tokens of a given answer. A transcript has a space after `Assistant:`."""
        return self._encode(text if self.is_chat or text[:1].isspace() else f" {text}")

    def end_of_turn(self) -> int | None:
        """The token of its own with which a chat template closes an answer, if it has one."""
        try:
            after = self._apply((QUERY, ANSWER)).partition(ANSWER.content)[2].lstrip()
        except Refusal:
            return None
        first = next(iter(self._encode(after)), None)
        return first if first in self.tokenizer.added_tokens_decoder else None

    def own_turn(self, sampled: Tokens) -> Tokens:
        """An answer without the further turns that a model goes on to write in a transcript."""
        decode = self.tokenizer.decode
        if self.is_chat or not (turn := NEXT_TURN.search(decode(sampled))):
            return sampled
        own = turn.string[: turn.start()]
        starts = (sampled[:end] for end in range(len(sampled)))
        return next((start for start in starts if decode(start).startswith(own)), sampled)

    def conversation(self, messages: Messages) -> Tokens:
        """The tokens of a finished conversation, as a reward model is given it."""
        return self._encode(self._render(messages, answering=False))

    def _find_prefix(self, messages: Messages) -> Tokens:
        contexts = [self._context(messages, probe) for probe in PROBES]
        shared = takewhile(lambda column: len(set(column)) == 1, zip(*contexts, strict=False))
        before_query = tuple(column[0] for column in shared)
        if not messages:
            return before_query[:1]
        try:
            text = self._render(messages, answering=False)
        except Refusal:  # some templates insist on a user's turn
            return before_query
        alone = self._encode(text)
        whole = alone and messages[-1].content.strip() in text
        return alone if whole and before_query[: len(alone)] == alone else before_query

    def _context(self, messages: Messages, query: str) -> Tokens:
        return self._encode(self._render((*messages, Message("user", query)), answering=True))

    def _encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render(self, messages: Messages, answering: bool) -> str:
        if messages[0].role == "system" and not self._takes_system and len(messages) > 1:
            system, first, *rest = messages
            messages = (Message(first.role, f"{system.content}\n\n{first.content}"), *rest)
        text = self._apply(messages, answering)
        if messages[0].role == "system":
            return text
        return text.replace(self._default_system_turn, "", 1)

    def _apply(self, messages: Messages, answering: bool = False) -> str:
        if not self.is_chat:
            start = self.tokenizer.bos_token or self.tokenizer.eos_token or ""
            return start + transcript(messages) + ("\n\nAssistant:" if answering else "")
        turns = [message._asdict() for message in messages]
        try:
            return self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=answering
            )
        except TemplateError as error:
            raise Refusal(
                f"The model's chat template rejects the conversation that begins "
                f"{messages[0].content!r:.60}: {str(error).rstrip('.')}. Change that prefix."
            ) from error

    @cached_property
    def _takes_system(self) -> bool:
        try:
            return SYSTEM.content in self._apply((SYSTEM, QUERY))
        except Refusal:
            return False

    @cached_property
    def _default_system_turn(self) -> str:
        """The text that the template puts in place of a missing system message, markers and all."""
        try:
            system_turn, both = self._apply((SYSTEM,)), self._apply((SYSTEM, QUERY))
        except Refusal:
            return ""
        user_turn, bare = both.removeprefix(system_turn), self._apply((QUERY,))
        if not both.startswith(system_turn) or not bare.endswith(user_turn):
            return ""
        # The start token stays, unless it is also what opens every turn.
        start, inserted = self.tokenizer.bos_token or "", bare.removesuffix(user_turn)
        return inserted if user_turn.startswith(start) else inserted.removeprefix(start)
