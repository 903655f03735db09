// Which scene the stepper shows. A scene is all that depends on the step: see `scene` in stepper_data.py.
//
// The way to the kernel and back takes longer than to draw a scene. So the kernel also sends the scenes of the steps
// around its own, and a step to one of those shows at once. Whatever the kernel sends afterwards replaces it.

const REST_MILLISECONDS = 120; // after a leap. Its neighbours would only slow down a drag along the timeline

export function followScenes({ model, watch, ask, hasKernel }) {
  const traits = hasKernel ? ["step", "_scene", "_neighbours"] : ["step"];
  let [found, shown] = [{}, {}];

  /** While the wanted step is on its way, the scene in sight stays, unless the kernel has moved on from it. */
  function find() {
    if (!hasKernel) return model.get("_scenes")[model.get("step")] ?? {};
    const at = (step) => [model.get("_scene"), ...model.get("_neighbours")].find((each) => each.step === step);
    return at(model.get("step")) ?? at(shown.step) ?? model.get("_scene");
  }

  /** A neighbour comes again once it is the kernel's own step. It stays the same object, and so is not drawn again. */
  function scene() {
    const before = found;
    found = find();
    if (found !== before && (found.step !== shown.step || JSON.stringify(found) !== JSON.stringify(shown))) shown = found;
    return shown;
  }

  let timer;
  if (hasKernel) {
    watch(traits, () => {
      clearTimeout(timer);
      if (model.get("_neighbours").length || model.get("step") !== model.get("_scene").step) return;
      // Not as a command, which would clear an error that the user has yet to read.
      timer = setTimeout(() => model.comm_live && ask("send_neighbours"), REST_MILLISECONDS);
    });
  }

  return {
    scene,
    /** That of the scene in sight, which the trait may be ahead of or behind. An excerpt's scenes have none. */
    chosenThread: () => scene().thread ?? model.get("thread"),
    /** As `watch`, and it also draws whenever another scene is to show. */
    watchScene: (names, draw) => watch([...traits, ...names], draw, () => [scene(), ...names.map((name) => model.get(name))]),
    close: () => clearTimeout(timer),
  };
}
