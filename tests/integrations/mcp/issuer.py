"""An OAuth authorization server on loopback. It signs JWTs, registers any client, and lets anyone in as `ada`."""

import base64
import hashlib
import json
import secrets
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.integrations.mcp.loopback import serving

SERVICE = ("robot", "robot-secret")


class Issuer:
    def __init__(self):
        self.url, self.is_down = "", False
        self.keys, self.codes, self.refresh_tokens = {}, {}, {}
        self.issued, self.valid, self.grants = [], set(), []
        self.lifetime = 3600
        self.rotate()

    def rotate(self):
        self.key_id = f"key-{len(self.keys)}"
        self.keys[self.key_id] = ec.generate_private_key(ec.SECP256R1())

    def claims(self, subject, audience, **changes):
        usual = {"iss": self.url, "sub": subject, "aud": audience, "exp": int(time.time()) + self.lifetime}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, subject, audience, **changes):
        claims = self.claims(subject, audience, jti=secrets.token_hex(4), **changes)
        return jwt.encode(claims, self.keys[self.key_id], "ES256", {"kid": self.key_id})

    def answer(self, request, body):
        path, query = urlsplit(request.path)[2:4]
        if self.is_down:
            return 503, {}
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")
            }
            methods = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints, **methods}
        if path == "/keys":
            public = {id: jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), True) for id, key in self.keys.items()}
            return 200, {"keys": [{**key, "kid": id} for id, key in public.items()]}
        if path == "/registration":
            return 201, {**json.loads(body), "client_id": secrets.token_hex(4), "token_endpoint_auth_method": "none"}
        if path == "/authorization":
            asked = self.codes[code := secrets.token_hex(8)] = dict(parse_qsl(query))
            return (
                302,
                "",
                {"Location": f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"},
            )
        return self.grant(dict(parse_qsl(body.decode())), request.headers) if path == "/token" else (404, {})

    def grant(self, form, headers):
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            is_good = self.codes.pop(form["code"])["code_challenge"] == proof.decode()
        elif form["grant_type"] == "refresh_token":
            is_good = self.refresh_tokens.pop(form["refresh_token"], False)
        else:
            is_good = headers["Authorization"] == f"Basic {base64.b64encode(':'.join(SERVICE).encode()).decode()}"
        if not is_good:
            return 400, {"error": "invalid_grant"}
        access, refresh = self.token("ada", form["resource"]), secrets.token_hex(16)
        self.grants.append(form["grant_type"])
        self.issued += [access, refresh]
        self.valid.add(access)
        self.refresh_tokens[refresh] = True
        return 200, {"access_token": access, "token_type": "Bearer", "expires_in": 3600, "refresh_token": refresh}


@contextmanager
def running_issuer():
    issuer = Issuer()
    with serving(issuer.answer) as issuer.url:
        yield issuer
