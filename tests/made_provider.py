"""A real OpenID provider on loopback: Glewlwyd, with a database of its own."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from joserfc.jwk import RSAKey

from tests.made_review import free_port, wait_for_port

needs_glewlwyd = pytest.mark.skipif(not shutil.which("glewlwyd"), reason="needs glewlwyd on the PATH")
PASSWORD, SECRET = "a-long-password", "the-clients-secret"
#: By their user names: their names and roles.
PEOPLE = {"sig": ("Signer Å", ["staff", "signer"]), "res": ("Reader B", ["reader"]), "por": ("Porter C", ["staff"])}
_SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_SETTINGS = """
port={port}
bind_address="127.0.0.1"
external_url="{origin}"
login_url="login.html"
api_prefix="api"
static_files_path="{folder}/pages/"
static_files_mime_types=(
    {{extension=".html"; mime_type="text/html"}},
    {{extension=".css"; mime_type="text/css"}},
    {{extension=".json"; mime_type="application/json"}}
)
log_mode="file"
log_level="DEBUG"
log_file="{folder}/log"
cookie_secure=0
session_key="GLEWLWYD"
admin_scope="g_admin"
profile_scope="g_profile"
user_module_path="/usr/lib/glewlwyd/user"
user_middleware_module_path="{folder}/none"
client_module_path="/usr/lib/glewlwyd/client"
user_auth_scheme_module_path="{folder}/none"
plugin_module_path="/usr/lib/glewlwyd/plugin"
hash_algorithm="SHA512"
database={{type="sqlite3"; path="{folder}/database"}}
"""


class Glewlwyd:
    """Its tokens last `lasts_s`. As `localhost`, it is to a browser another site than 127.0.0.1."""

    def __init__(self, folder, lasts_s, host="localhost"):
        self._folder, self._lasts_s, self._port = folder, lasts_s, free_port()
        self.origin = f"http://{host}:{self._port}"
        self.issuer = f"{self.origin}/api/oidc"

    def __enter__(self):
        folder = self._folder
        (folder / "none").mkdir()
        shutil.copytree(
            "/usr/share/glewlwyd/webapp", folder / "pages", ignore=shutil.ignore_patterns("config.json", "*.map")
        )
        shutil.copy("/usr/share/glewlwyd/templates/config.json", folder / "pages")
        with closing(sqlite3.connect(folder / "database")) as database, database:
            database.executescript("PRAGMA synchronous = OFF;" + _SCHEMA.read_text())
            database.execute("UPDATE g_scope SET gs_password_required = 1 WHERE gs_name = 'openid'")
            roles = {"roles": {"multiple": True, "read": True, "write": True}}
            parameters = json.dumps({"use-glewlwyd-connection": True, "data-format": roles, "pbkdf2-iterations": 1000})
            database.execute("UPDATE g_user_module_instance SET gumi_parameters = ?", [parameters])
        (folder / "settings").write_text(_SETTINGS.format(port=self._port, origin=self.origin, folder=folder))
        self._process = subprocess.Popen(["glewlwyd", "--config-file", folder / "settings"])
        try:
            wait_for_port(self._port, self._process)
            self._admin = self._signed_in("admin", "password")
            self._configure()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _configure(self):
        key = RSAKey.generate_key(2048)
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.as_pem(private=True).decode(),
            "cert": key.as_pem(private=False).decode(),
            "jwks-show": True,
            "access-token-duration": self._lasts_s,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "pkce-allowed": True,
            "subject-type": "public",
            "name-claim": "mandatory",
            "allowed-scope": ["openid"],
            "claims": [{"name": "roles", "user-property": "roles", "type": "string", "mandatory": True}],
        }
        self._add("mod/plugin/", module="oidc", name="oidc", display_name="oidc", parameters=parameters)
        for user, (name, roles) in PEOPLE.items():
            self._add("user/", username=user, name=name, password=PASSWORD, scope=["openid"], roles=roles, enabled=True)

    def add_client(self, client, redirect_uri):
        """Everyone has agreed to its use."""
        flows = {"authorization_type": ["code", "refresh_token"], "token_endpoint_auth_method": ["client_secret_basic"]}
        settings = {"confidential": True, "client_secret": SECRET, "redirect_uri": [redirect_uri], "enabled": True}
        self._add("client/", client_id=client, name=client, scope=[], **flows, **settings)
        for user in PEOPLE:
            self._signed_in(user).put(f"auth/grant/{client}", json={"scope": "openid"}).raise_for_status()

    def take_roles_from(self, user):
        self._admin.put(
            f"user/{user}", json={"scope": ["openid"], "enabled": True, "roles": ["staff"]}
        ).raise_for_status()

    def come_back_from(self, url, user):
        """Sign in with no browser, and return the address that one would be sent back to."""
        return self._signed_in(user).get(url + "&g_continue").headers["location"]

    def tokens_for(self, client, redirect_uri, user):
        query = httpx.QueryParams(response_type="code", scope="openid", nonce="n" * 20)
        query = query.merge({"client_id": client, "redirect_uri": redirect_uri})
        [code] = parse_qs(urlsplit(self.come_back_from(f"{self.issuer}/auth?{query}", user)).query)["code"]
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        return httpx.post(f"{self.issuer}/token", data=form, auth=(client, SECRET), timeout=60).json()

    def _signed_in(self, user, password=PASSWORD):
        session = httpx.Client(base_url=f"{self.origin}/api/", timeout=60)
        session.post("auth/", json={"username": user, "password": password}).raise_for_status()
        return session

    def _add(self, path, **fields):
        reply = self._admin.post(path, json=fields)
        assert reply.status_code == 200, reply.text
