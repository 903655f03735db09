"""Replays of clusters: the card's bytes, what runs together, and what stops them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rrlab
from tests.support.clusters import RING, SYNC, in_clusters, ring_result
from tests.support.kernels import HEADER, output
from tests.support.vectors import DATA

SIGNALS = "mbarrier::complete_tx::bytes"
ARMED = f"setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1; {SYNC}"


def replay(launch, **options):
    return rrlab.replay(launch, progress=False, **options)


def test_cooperative_groups_give_the_cards_bytes_where_only_the_ptx_has_the_size():
    launches = rrlab.open_capture(DATA / "clusters/cuda").launches
    assert [each.cluster for each in launches] == [None, None]
    assert all(rrlab.compare(each.recorded, replay(each)).passed for each in launches)


def test_a_triton_product_of_two_blocks_gives_the_cards_bytes():
    stored = np.load(DATA / "clusters/triton_two_ctas.npz")
    args = [stored["a"], stored["b"], np.zeros_like(stored["out"]), *np.int32([200, 144, 160]), None, None]
    launch = rrlab.Launch.from_arrays(str(stored["ptx"]), "mm_ptr", args, 4, 128, 49152)
    assert replay(launch, numerics="sm_90", fuse=True).buffers[2].tobytes() == stored["out"].tobytes()


@pytest.mark.parametrize("threads", [1, 3])
def test_each_byte_is_known_as_that_of_the_block_that_wrote_it(threads):
    result = replay(in_clusters(*RING, grid=600, cluster=3), threads=threads)
    np.testing.assert_array_equal(output(result), ring_result(600, cluster=3))
    np.testing.assert_array_equal(result.writes.of_buffer(1).owners(np.arange(600) * 160), np.arange(600))


def test_a_chosen_block_brings_its_cluster():
    result = replay(in_clusters(*RING), blocks=[(5, 0)])
    assert result.blocks.tolist() == [4, 5, 6, 7]
    np.testing.assert_array_equal(output(result), ring_result() * (np.arange(320) >= 160))
    assert "A cluster runs whole, so 4 blocks ran for the 1 that" in " ".join(result.notes)
    square = in_clusters("ret;", grid=(4, 4), cluster=(2, 2))
    assert replay(square, blocks=[(3, 1), (0, 3), (2, 0)]).blocks.tolist() == [2, 3, 6, 7, 8, 9, 12, 13]


def test_workers_get_whole_clusters(capsys):
    with ThreadPoolExecutor(2) as pool:
        result = rrlab.replay(in_clusters(*RING, grid=33, cluster=3), executor=pool)
    np.testing.assert_array_equal(output(result), ring_result(33, cluster=3))
    assert result.statements == replay(result.launch).statements
    assert "not split" not in "".join(capsys.readouterr())


def test_a_cluster_may_wait_for_a_later_one():
    wait = "setp.ge.u32 %p0, %b, 4; @%p0 st.volatile.global.u32 [%in], 1; spin: ld.volatile.global.u32 %r0, [%in];"
    launch = in_clusters(wait, "setp.ne.u32 %p0, %r0, 1; @%p0 bra spin;", SYNC, "st.global.u32 [%mine], %r0;")
    assert output(replay(launch)).all()


def test_each_thread_has_local_memory_of_its_own():
    launch = in_clusters(".local .u32 x; st.local.u32 [x], %i;", SYNC, "ld.local.u32 %r0, [x]; st.u32 [%mine], %r0;")
    np.testing.assert_array_equal(output(replay(launch)), np.arange(320))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            f"{SYNC} ld.shared::cluster.u32 %r0, [%far];",
            r"shared memory 0x400 of rank \d, but that is block \(\d, 0, 0\), which has exited.*last cluster barrier",
        ),
        ("mapa.shared::cluster.u32 %r0, tile, 4; st.shared::cluster.u32 [%r0], 1;", "rank 4, but the cluster has 4"),
        ("ld.shared::cluster.u32 %r0, [%far+1024];", "0x800 of rank 1, but that memory spans 0x400 to 0x600"),
        ("barrier.cluster.arrive; barrier.cluster.arrive;", "arrives a second time"),
        ("barrier.cluster.wait;", r"deadlock.*cluster's barrier, where block \(0, 0, 0\), thread \(0, 0, 0\) has not"),
        (
            f"setp.eq.u32 %p0, %i, 112; @%p0 bar.sync 3; {SYNC}",
            r"deadlock.*in block \(2, 0, 0\), thread \(32, 0, 0\).* waits at barrier 3",
        ),
        (
            f"{ARMED} setp.ne.u32 %p1, %rank, 2; again: @!%p1 mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0;"
            f"@!%p1 bra again; {SYNC}",
            r"waits for ever on shared memory 0x\w+ of rank 2.*in block \(2, 0, 0\).*Only its own cluster",
        ),
        (
            f"{ARMED} cp.async.bulk.shared::cluster.global.{SIGNALS}.multicast::cluster [tile], [%in], 16, [bar], 17;",
            "mask 0x11, which names blocks that its cluster does not have",
        ),
    ],
)
def test_misuse_is_explained(body, message):
    with pytest.raises(rrlab.Error, match=f"(?s){message}"):
        replay(in_clusters(body, grid=4))


def test_a_kernel_that_is_launched_without_its_clusters_is_told_so():
    launch = in_clusters("mapa.shared::cluster.u32 %r0, tile, 1; st.shared::cluster.u32 [%r0], 1;", cluster=None)
    with pytest.raises(rrlab.Error, match=r"(?s)block of rank 1, and this block runs alone.*cluster="):
        replay(launch)


@pytest.mark.parametrize(
    ("directive", "cluster", "message"),
    [
        ("", 5, r"clusters of \(5, 1, 1\) do not divide"),
        ("", 32, "32 blocks in a cluster, and the limit is 16"),
        (".reqnctapercluster 2", 4, r"the kernel requires \(2, 1, 1\)"),
        (".reqnctapercluster 0", None, r"clusters of \(0, 1, 1\)"),
        (".explicitcluster", None, "has no clusters, and the kernel requires them"),
        (".maxclusterrank 2", 4, "the kernel allows 2"),
        (".reqnctapercluster 2 .blocksareclusters", None, "does not implement"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(directive, cluster, message):
    launch = rrlab.Launch.from_arrays(f"{HEADER}.entry k() {directive} {{ ret; }}", "k", [], 32, 1, cluster=cluster)
    with pytest.raises(rrlab.Error, match=message):
        replay(launch)
