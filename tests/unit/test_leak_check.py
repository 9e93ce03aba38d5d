"""The check that follows every test with a `memory` can fail."""

import pytest
from leaks import assert_tasks_leave_no_keys

from workmem_dist import Step

pytestmark = pytest.mark.anyio


async def test_it_notices_keys_that_deleting_left(memory, url, request):
    task = await memory.create_task("Stay", [Step("a")])

    async def delete_nothing(_):
        pass

    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError, match="outlived their tasks"):
        patch.setattr(type(task), "delete", delete_nothing)
        deployment = None if url.startswith("memory://") else request.getfixturevalue("deployment")
        await assert_tasks_leave_no_keys(memory, deployment)
