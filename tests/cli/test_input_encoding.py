import io
import ssl

import pytest
import trustme

from dagwatch.cli.airflow_options import AirflowOptions
from dagwatch.cli.secret_input import read_secret
from dagwatch.domain.errors import DagwatchError


def test_a_ca_file_must_be_pem_in_utf_8(tmp_path):
    certificate, ca_file = trustme.CA().cert_pem.bytes().decode().strip(), tmp_path / "ca.pem"
    ca_file.write_text(f"# größe\n{certificate}\n", encoding="utf-8-sig")
    assert AirflowOptions(ca_file=ca_file).build_source_options().ca_certificate == certificate
    for content in (certificate.encode("utf-16"), ssl.PEM_cert_to_DER_cert(certificate)):
        ca_file.write_bytes(content)
        with pytest.raises(DagwatchError, match=r"ca.pem is not UTF-8 text .* Convert a DER certificate"):
            AirflowOptions(ca_file=ca_file).build_source_options()


def set_stdin(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), "latin-1"))


@pytest.mark.parametrize(("is_multiline", "expected"), [(False, "größe "), (True, "größe \nkey")])
def test_a_secret_is_read_as_utf_8_in_any_locale(monkeypatch, is_multiline, expected):
    set_stdin(monkeypatch, "größe \nkey\r\n".encode("utf-8-sig"))
    assert read_secret("password", is_multiline=is_multiline) == expected


@pytest.mark.parametrize(("secret", "encoding"), [("größe", "cp1252"), ("abc", "utf-16"), ("abc", "utf-16-le")])
def test_a_secret_in_another_encoding_is_rejected(monkeypatch, secret, encoding):
    set_stdin(monkeypatch, secret.encode(encoding))
    with pytest.raises(DagwatchError, match="The password on standard input is not UTF-8 text"):
        read_secret("password")
