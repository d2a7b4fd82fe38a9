from concurrent.futures import ThreadPoolExecutor, wait

from torch.distributed import TCPStore

from foodtail.core.rendezvous import close_rendezvous, wait_for_new_rendezvous


def test_worker_ignores_the_store_of_the_previous_stage():
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    port = store.port
    close_rendezvous(f"127.0.0.1:{port}")
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(wait_for_new_rendezvous, f"127.0.0.1:{port}")
        was_waiting = bool(wait([worker], timeout=1).not_done)
        del store
        store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
        worker.result(timeout=30)
    assert was_waiting
    assert store.port == port
