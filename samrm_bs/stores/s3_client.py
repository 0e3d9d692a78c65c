"""The connection to an S3 service. It takes nothing from the station's environment unless the site says so."""

import configparser
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta

from samrm_bs import urls
from samrm_bs.config import Positive
from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import Duration
from samrm_bs.stores.errors import FetchError, NotOnline, StoreDown
from samrm_bs.stores.web import PASSING, WebSettings

TIERS = ("Bulk", "Standard", "Expedited")
CALLS_AT_ONCE = 8
_OF_THE_CREDENTIAL = {"ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "InvalidTokenId", "SignatureDoesNotMatch"}
_OF_THE_REGION = {"AuthorizationHeaderMalformed", "AuthorizationQueryParametersError", "PermanentRedirect"}
_OF_THE_SERVICE = {"InternalError", "RequestTimeTooSkewed", "RequestTimeout"}
_KEYS = ("aws_access_key_id", "aws_secret_access_key")


class S3Settings(WebSettings, kw_only=True):
    schemes = ("s3",)
    paths = (*WebSettings.paths, "credentials_file")
    deadline: Duration = Duration(3 * 86400)  # the slowest restore takes two days
    poll: Duration = Duration(300)
    endpoint: str | None = None
    region: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$")] | None = None
    credentials_file: str | None = None
    profile: str = "default"
    ambient_credentials: bool = False
    restore: bool = True
    days: Positive = 2
    etag_is_md5: bool = True

    def __post_init__(self) -> None:
        if self.token_file or self.trusted:
            raise ValueError("S3 takes a credentials_file, not token_file or trusted")
        super().__post_init__()
        if not (self.endpoint or self.region):
            raise ValueError("give the server's endpoint, or for Amazon's own the region")
        if self.endpoint and not (self.endpoint.startswith(("https://", "http://")) and urls.canonical(self.endpoint)):
            raise ValueError("endpoint must be a URL that begins with https:// or http://")
        if self.credentials_file and self.ambient_credentials:
            raise ValueError("give either credentials_file or ambient_credentials")
        if not set(self.priorities.values()) <= set(TIERS):
            raise ValueError(f"S3's priorities are the tiers {', '.join(TIERS)}")


class S3Refusal(FetchError):
    def __init__(self, code: str, words: str) -> None:
        super().__init__(words)
        self.code = code


class S3Client:
    """Its methods block, and may be called from several threads."""

    def __init__(self, settings: S3Settings) -> None:
        self._settings = settings
        self._server = settings.endpoint or f"S3 in {settings.region}"
        self._made: tuple[object, Any] | None = None
        self._making = threading.Lock()

    def call(self, operation: str, **arguments: object) -> Any:
        client = self._client()
        with self._in_our_terms():
            return getattr(client, operation)(**arguments)

    def signed_url(self, **arguments: object) -> str:
        return str(self.call("generate_presigned_url", ClientMethod="get_object", Params=arguments))

    def meaning(self, status: int, code: str, message: str) -> Exception:
        words = f"{self._server} answers {status} {code if code != str(status) else ''}".strip()
        if code in _OF_THE_CREDENTIAL:  # the server's words may quote it
            return StoreDown(f"{words}; {self._settings.credentials_file or 'its credential'} is wrong or has expired")
        if code in _OF_THE_REGION:
            return StoreDown(f"{words}; the bucket may lie in another region than the store's section says")
        words += f": {one_line(message)[:300]}" if message else ""
        if status in PASSING or code in _OF_THE_SERVICE:
            return StoreDown(words)
        if status == 403 and not (self._settings.credentials_file or self._settings.ambient_credentials):
            words += "; the store has no credentials_file"
        return NotOnline(words) if code == "InvalidObjectState" else S3Refusal(code, words)

    @contextlib.contextmanager
    def _in_our_terms(self) -> Iterator[None]:
        from botocore import exceptions, parsers

        try:
            yield
        except exceptions.ClientError as error:
            told, status = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise self.meaning(status, told.get("Code", ""), told.get("Message", "")) from None
        except exceptions.ParamValidationError as error:
            raise FetchError(one_line(str(error))) from None
        except parsers.ResponseParserError:
            raise StoreDown(f"{self._server} does not speak S3") from None
        except exceptions.SSLError as error:
            raise StoreDown(f"cannot connect to {self._server}: {error.kwargs['error']}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise StoreDown(f"cannot reach {self._server} ({type(error).__name__})") from None
        except exceptions.BotoCoreError as error:
            raise StoreDown(f"{self._server}: {one_line(str(error))}") from None

    def _client(self) -> Any:
        """The file is read for each call, so a renewed one is used at once."""
        text = self._credentials_text()
        with self._making:
            if self._made is None or self._made[0] != text:
                self._made = (text, self._new_client({} if text is None else self._credentials(text)))
            return self._made[1]

    def _credentials_text(self) -> bytes | None:
        if self._settings.credentials_file is None:
            return None
        try:
            with open(self._settings.credentials_file, "rb") as file:
                return file.read()
        except OSError as error:
            raise StoreDown(f"cannot read the credentials {cause(error)}") from None

    def _credentials(self, text: bytes) -> dict[str, str]:
        profiles, profile = configparser.RawConfigParser(), self._settings.profile
        with contextlib.suppress(configparser.Error, UnicodeError, KeyError):  # their words would quote the file
            profiles.read_string(text.decode("ascii"))
            keys = {key: profiles[profile][key] for key in _KEYS}
            keys["aws_session_token"] = profiles[profile].get("aws_session_token", "")
            if all(keys[key] for key in _KEYS) and "".join(keys.values()).isprintable():
                return keys
        raise StoreDown(f"{self._settings.credentials_file} has no [{profile}] with {' and '.join(_KEYS)}")

    def _new_client(self, credentials: dict[str, str]) -> Any:
        try:
            from botocore import UNSIGNED, config, session
        except ImportError as error:
            raise StoreDown(f"botocore cannot be loaded ({error}); install samrm-bs[s3]") from None
        settings = self._settings
        nowhere = (None, None, os.devnull, None)
        deaf = {"profile": (None, None, None, None), "config_file": nowhere, "credentials_file": nowhere}
        options: dict[str, Any] = {
            "signature_version": "s3v4" if credentials or settings.ambient_credentials else UNSIGNED,
            "defaults_mode": "legacy",  # "auto" would ask the instance's metadata service
            "ignore_configured_endpoint_urls": True,
            "retries": {"total_max_attempts": 1},  # trying again is our job
            "connect_timeout": float(settings.timeout),
            "read_timeout": float(settings.timeout),
            "max_pool_connections": CALLS_AT_ONCE,
            "client_cert": settings.certificate,
            "proxies": {},
            "s3": {"addressing_style": "path" if settings.endpoint else "virtual"},
        }
        with self._in_our_terms():
            return session.Session(None if settings.ambient_credentials else deaf).create_client(
                "s3",
                region_name=settings.region or "us-east-1",
                endpoint_url=settings.endpoint,
                verify=settings.authorities,
                config=config.Config(**options),
                aws_access_key_id=credentials.get("aws_access_key_id"),
                aws_secret_access_key=credentials.get("aws_secret_access_key"),
                aws_session_token=credentials.get("aws_session_token") or None,
            )
