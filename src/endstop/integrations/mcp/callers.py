"""Who is calling: bearer JWTs are verified against an issuer's keys, and their claims become the policy's context."""

import asyncio
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2
import jwt
from mcp.client.auth.utils import build_oauth_authorization_server_metadata_discovery_urls
from mcp.server.auth.provider import AccessToken
from pydantic import InstanceOf

from endstop.core.codec import Json, jsonable
from endstop.core.errors import CodecError, UsageError, suggestion
from endstop.integrations.mcp.address import host_of
from endstop.integrations.mcp.upstream import log
from endstop.policy import Machine, Policy
from endstop.policy.types import ListOf, Maybe, SetOf

# Never HMAC: its key would be the issuer's public one.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_FETCH_SECONDS = 10
_SKEW_SECONDS = 30  # for a token that is just issued; the SDK allows none for expiry
_REFETCH_SECONDS = 30


@dataclass(frozen=True)
class Issuer:
    """Whose tokens are accepted. `claims` maps names in the policy's context to the claims that fill them."""

    url: str
    audience: str
    claims: Mapping[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    roles_claim: str = "roles"
    jwks_url: str = ""


@dataclass(frozen=True)
class Caller:
    """Whom a request is from. Without an issuer there is no `subject`. They may approve in their `roles`."""

    context: Mapping[str, Json]
    subject: str = ""
    client_id: str = ""
    roles: frozenset[str] = frozenset()


class CallerToken(AccessToken):
    caller: InstanceOf[Caller]


class JwtVerifier:
    """The SDK's `TokenVerifier`. It refuses a token whose claims do not make a context that the policy accepts."""

    def __init__(self, issuer: Issuer, policy: Policy, context: Mapping[str, Json]) -> None:
        self._issuer, self._policy, self._context = issuer, policy, context
        for name in issuer.claims:
            if name not in policy.context:
                raise UsageError(
                    f"--claim names {name!r}, which is not in the policy's context. {suggestion(name, policy.context)}"
                )
            if name in context:
                raise UsageError(f"{name!r} is given by both --claim and --context. Keep one.")
        for name, variable in policy.context.items():
            if variable.start is None and name not in {*context, *issuer.claims}:
                raise UsageError(f"The policy needs {name!r} in its context. Give --claim {name}=CLAIM, or --context.")
        url = _secure(issuer.jwks_url or _discovered_jwks_url(_secure(issuer.url)))
        self._keys = jwt.PyJWKClient(url, timeout=_FETCH_SECONDS, cooldown_duration=_REFETCH_SECONDS)
        try:
            self._keys.get_signing_keys()
        except (jwt.PyJWTError, ValueError, OSError) as error:
            raise UsageError(f"The issuer's keys cannot be read from {url}: {error}. Check --jwks-url.") from None

    async def verify_token(self, token: str) -> CallerToken | None:
        try:
            claims = await asyncio.to_thread(self._decode, token)
            caller = self._caller(claims)
        except (jwt.PyJWTError, UsageError, CodecError, ValueError, OSError) as error:
            log.warning("A token is refused: %.300s", error)
            return None
        return CallerToken(
            token="",  # nothing past this point needs it, so nothing can pass it on
            client_id=caller.client_id,
            subject=caller.subject,
            scopes=_words(claims.get("scope", claims.get("scp"))),
            expires_at=int(claims["exp"]),
            caller=caller,
        )

    def _decode(self, token: str) -> dict[str, Any]:
        return jwt.decode(
            token,
            self._keys.get_signing_key_from_jwt(token),
            algorithms=_ALGORITHMS,
            audience=self._issuer.audience,
            issuer=self._issuer.url,
            leeway=_SKEW_SECONDS,
            options={"require": ["exp", "iss", "aud", "sub"]},
        )

    def _caller(self, claims: dict[str, Any]) -> Caller:
        if not claims["sub"]:
            raise jwt.InvalidTokenError("Its subject is empty.")
        context = dict(self._context)
        for name, claim in self._issuer.claims.items():
            variable = self._policy.context[name]
            kind = variable.type.item if isinstance(variable.type, Maybe) else variable.type
            if (value := _claim(claims, claim)) is not None:
                context[name] = jsonable(_collection(claim, value) if isinstance(kind, ListOf | SetOf) else value)
            elif variable.start is None:
                raise jwt.MissingRequiredClaimError(claim)
        Machine(self._policy, context)
        roles = _collection(self._issuer.roles_claim, _claim(claims, self._issuer.roles_claim))
        client_id = str(claims.get("client_id") or claims.get("azp") or "")
        return Caller(context, claims["sub"], client_id, frozenset(_words(roles)))


def _claim(claims: Any, name: str) -> Any:
    """The claim of exactly this name, which may be a URL, or else the one at this dotted path."""
    if not isinstance(claims, dict):
        return None
    if name in claims or "." not in name:
        return claims.get(name)
    first, _, rest = name.partition(".")
    return _claim(claims.get(first), rest)


def _collection(claim: str, value: Any) -> Any:
    """A claim as a list.

    Issuers give a list of one as its item, and scopes as words. A group's name may itself hold spaces.
    """
    if isinstance(value, str):
        return value.split() if claim in ("scope", "scp") else [value]
    return value


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.split()
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _secure(url: str) -> str:
    host = host_of(url)
    if not (host and (url.lower().startswith("https:") or _is_loopback(host))):
        raise UsageError(f"The issuer and its keys must be at https:// URLs, or on loopback, not at {url!r}.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _discovered_jwks_url(issuer: str) -> str:
    """Where the issuer's metadata, by RFC 8414 or OpenID Connect, says that its keys are."""
    problem = "it publishes no metadata that names them"
    for url in build_oauth_authorization_server_metadata_discovery_urls(issuer, issuer):
        try:
            metadata = httpx2.get(url, timeout=_FETCH_SECONDS).raise_for_status().json()
            named, keys = metadata["issuer"], str(metadata["jwks_uri"])
        except httpx2.RequestError as error:
            problem = str(error) or type(error).__name__
            break
        except (httpx2.HTTPStatusError, ValueError, LookupError, TypeError):
            continue
        if named != issuer:
            raise UsageError(f"The issuer calls itself {named!r}, and its tokens will too. Give --issuer exactly that.")
        return keys
    raise UsageError(f"The keys of {issuer} cannot be found: {problem}. Check --issuer, or give --jwks-url.")
