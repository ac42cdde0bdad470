import pytest

from diffbench.sdk.privacy import shareable


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("tvm:python=/home/someone/tvm/bin/python", "tvm:python=~/tvm/bin/python"),
        ('File "/Users/some.one/relax.py", line 3', 'File "~/relax.py", line 3'),
        ("postgresql://me:p@ss/word@db/name", "postgresql://me:***@db/name"),
        ("postgresql:///name?password=x&host=db", "postgresql:///name?password=***&host=db"),
        ("env HF_TOKEN=x tool --api-key y --fast", "env HF_TOKEN=*** tool --api-key *** --fast"),
    ],
)
def test_homes_and_secrets_are_masked(text, shared):
    assert shareable(text) == shared


@pytest.mark.parametrize(
    "text",
    ["/encoder/home/Conv_0", "/root/Relu", "grpc://host:50051?opt=off", "max_token=8 --tokens 9"],
)
def test_other_text_is_kept(text):
    assert shareable(text) == text
