"""What every view owes to `View`: it outlasts a stalled page. The workbench's tests reload one."""

PICKER = """from tests.support.kernels import launch_of
picker = rrlab.widgets.BlockPicker(launch_of("ret;", grid=50))
picker"""
# anywidget has begun to load a module when it makes its address.
STALL = """() => {
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
        URL.createObjectURL = create;
        for (const end = performance.now() + 2300; performance.now() < end; );
        return create(blob);
    };
}"""


def shows(lab, block):
    lab.page.wait_for_function(f"() => document.querySelector('[aria-label=\"Block x\"]')?.value === '{block}'")


def test_a_view_that_loads_in_a_stalled_page_still_follows_the_kernel(lab):
    lab.page.evaluate(STALL)
    lab.run(PICKER).get_by_label("Block x").wait_for()
    lab.value("setattr(picker, 'block', (7,))")
    shows(lab, 7)
