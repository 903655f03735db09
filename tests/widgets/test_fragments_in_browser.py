"""The fragment viewer in real JupyterLab."""

MMA = "mma.m16n8k16.f32.f16.f16.f32"


def test_pointing_and_clicking_in_jupyterlab(lab):
    from playwright.sync_api import expect

    output = lab.run(f"import rrlab; w = rrlab.widgets.FragmentViewer({MMA!r}); w")
    output.locator(".rr-matrix td").nth(9 * 16 + 3).hover()
    expect(output.get_by_role("status")).to_have_text("A[9, 3] is in lane 5, r1, bits 31:16")
    expect(output.locator(".rr-lanes .rr-pointed")).to_have_text("9,3")
    output.locator(".rr-lanes").get_by_text("2,8", exact=True).click()
    lab.wait_for("(w.element, w.slot) == ((2, 8), (8, 2, 0))")

    output.get_by_label("Instruction").fill("rdna3.v_wmma_f16_16x16x16_f16.opsel")
    output.get_by_label("Instruction").press("Enter")
    expect(output.locator(".rr-lanes .rr-chosen")).to_have_count(2, timeout=30_000)
    output.get_by_role("button", name="D", exact=True).click()
    lab.wait_for("(w.matrix, w.slot) == ('D', (8, 1, 16))")

    output = lab.run(
        "dbg = rrlab.debug(rrlab.example_capture('m_enc1').launches[0], (1, 1))\n"
        "w = rrlab.widgets.FragmentViewer(dbg, 'B'); w"
    )
    output.get_by_role("button", name="Next").click()
    output.get_by_role("button", name="Offsets").click()
    expect(output).to_contain_text("byte offsets", timeout=30_000)
    output.locator(".rr-matrix td").nth(5 * 8 + 2).click()
    lab.wait_for("w.element == (5, 2)")
    offset = lab.value("int(dbg.origins('B').offset[5, 2])")
    expect(output.get_by_role("status")).to_contain_text(f" + {offset:#x}")
    output.get_by_role("button", name="Values").click()
    expect(output).to_contain_text("Lanes: values", timeout=30_000)
    assert lab.errors == []
