//! The plugin in a running app.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bevy_app::prelude::*;
use bevy_asset::prelude::*;
use bevy_diagnostic::{DiagnosticsPlugin, DiagnosticsStore};
use bevy_ecs::entity_disabling::Disabled;
use bevy_ecs::prelude::*;
use bevy_nervure::{
    Agent, Budget, CrowdModel, ModelAsset, ModelSettings, NervurePlugin, Wiring, in_background,
};
use bevy_time::{Fixed, Time, TimePlugin, TimeUpdateStrategy};
use bytemuck::{Pod, Zeroable};
use nervure::graph::{Builder, Graph, Saver};
use nervure::{DType, Options, Tensor};
use tempfile::{NamedTempFile, TempDir};

const WIDTH: usize = 2048;

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Action {
    weight: f32,
    count: f32,
}

/// A model that outputs `weight`, and how many decisions it has made.
fn counter(weight: f32, output: &str) -> Graph {
    let mut g = Builder::new("counter");
    let (one, weights) = (
        g.scalar(1f32),
        g.constant(None, Tensor::from_vec(&[WIDTH], vec![weight; WIDTH]).unwrap()),
    );
    let next = g.input("count", DType::F32, [1]).and_then(|count| g.add(count, one)).unwrap();
    let zero = g.sub(next, next).and_then(|zero| g.cast(zero, DType::I64)).unwrap();
    let action =
        g.gather(weights, zero, 0).and_then(|weight| g.concat(&[weight, next], 0)).unwrap();
    g.output(output, action).and_then(|()| g.output("next", next)).unwrap();
    g.finish()
}

fn wiring() -> Wiring {
    Wiring::new().output::<Action>("action").state("next", "count")
}

/// An empty folder, and an app that loads its assets from there.
fn new_app(plugin: NervurePlugin) -> (TempDir, App) {
    let folder = tempfile::tempdir().unwrap();
    let assets = AssetPlugin {
        file_path: folder.path().to_str().unwrap().into(),
        watch_for_changes_override: Some(true),
        ..Default::default()
    };
    let mut app = App::new();
    app.add_plugins((TaskPoolPlugin::default(), TimePlugin, DiagnosticsPlugin, assets, plugin));
    (folder, app)
}

fn spawn(app: &mut App, model: Handle<ModelAsset>, wiring: Wiring) -> [Entity; 2] {
    let crowd = app.world_mut().spawn(CrowdModel::new(model, wiring)).id();
    [crowd, app.world_mut().spawn((Agent::new(crowd, 0), Action::zeroed())).id()]
}

fn action(app: &App, agent: Entity) -> Action {
    *app.world().get(agent).unwrap()
}

#[track_caller]
fn run_until(app: &mut App, mut is_done: impl FnMut(&App) -> bool) {
    let start = Instant::now();
    while !is_done(app) {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        app.update();
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_rewritten_file_takes_over_and_a_broken_one_doesnt() {
    let ((folder, mut app), log) =
        (new_app(NervurePlugin::default()), NamedTempFile::new().unwrap());
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    let has_logged = |part| std::fs::read_to_string(&log).unwrap().contains(part);
    std::fs::create_dir(folder.path().join("models")).unwrap();
    let path = folder.path().join("models/counter.onnx");
    let save = |weight, output, is_external| {
        Saver::new().external_data(is_external).save(&counter(weight, output), &path).unwrap()
    };
    save(1.0, "action", true);
    assert_eq!(nervure::Model::external_files(&std::fs::read(&path).unwrap()).len(), 1);

    let model = app.world().resource::<AssetServer>().load("models/counter.onnx");
    let [crowd, agent] = spawn(&mut app, model, wiring());
    run_until(&mut app, |app| action(app, agent).weight == 1.0);
    // From here on it decides in every frame, and never loses count.
    let mut count = action(&app, agent).count;
    let mut expect = |app: &mut App, is_done: &dyn Fn(&App) -> bool| {
        run_until(app, |app| {
            assert_eq!(action(app, agent).count, count);
            count += 1.0;
            is_done(app)
        });
        count -= 1.0;
        action(app, agent).weight
    };

    save(2.0, "action", false);
    expect(&mut app, &|app| action(app, agent).weight == 2.0);
    std::fs::write(&path, "not a model").unwrap();
    assert_eq!(expect(&mut app, &|_| has_logged("can't load the model")), 2.0);
    save(3.0, "renamed", false);
    let refusal = "can't use `models/counter.onnx`: there is no output `action`";
    assert_eq!(expect(&mut app, &|_| has_logged(refusal)), 2.0);
    assert!(app.world().get::<CrowdModel>(crowd).unwrap().error().is_some());
    save(4.0, "action", true);
    expect(&mut app, &|app| action(app, agent).weight == 4.0);

    let data = nervure::Model::external_files(&std::fs::read(&path).unwrap()).remove(0);
    std::fs::write(path.with_file_name(data), bytemuck::bytes_of(&[5f32; WIDTH])).unwrap();
    expect(&mut app, &|app| action(app, agent).weight == 5.0);
}

fn add_counter(app: &mut App, wiring: Wiring) -> Entity {
    let model = ModelAsset(Options::new().compile(counter(1.0, "action")).unwrap());
    let model = app.world_mut().resource_mut::<Assets<ModelAsset>>().add(model);
    spawn(app, model, wiring)[1]
}

#[test]
fn a_fixed_schedule_decides_in_each_step_and_diagnostics_add_them_up() {
    let (_folder, mut app) = new_app(NervurePlugin::default().in_schedule(FixedUpdate));
    app.insert_resource(Time::<Fixed>::from_hz(100.0));
    app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::from_millis(30)));
    let agent = add_counter(&mut app, wiring());
    run_until(&mut app, |app| action(app, agent).count > 0.0);

    let before = action(&app, agent).count;
    app.update();
    assert_eq!(action(&app, agent).count, before + 3.0);
    let value =
        |path| app.world().resource::<DiagnosticsStore>().get_measurement(&path).unwrap().value;
    assert_eq!([NervurePlugin::SERVED, NervurePlugin::STALENESS].map(value), [3.0, 0.0]);
    assert!(value(NervurePlugin::TIME) > 0.0);
}

#[test]
fn a_background_crowd_delivers_when_it_is_done() {
    let (_folder, mut app) = new_app(NervurePlugin::default());
    let agent = add_counter(&mut app, wiring().background(in_background));
    run_until(&mut app, |app| action(app, agent).count == 5.0);
    assert_eq!(app.world().get::<Agent>(agent).unwrap().stream().step(), 5);
}

#[test]
fn a_tflite_asset_gives_each_agent_its_variables() {
    let (folder, mut app) = new_app(NervurePlugin::default());
    let path = folder.path().join("sum.tflite");
    std::fs::write(path, nervure_tests::tflite::accumulator().bytes()).unwrap();
    let model = app.world().resource::<AssetServer>().load_builder().load_untyped("sum.tflite");
    let loaded = |app: &App| {
        let untyped = app.world().resource::<Assets<bevy_asset::LoadedUntypedAsset>>().get(&model);
        untyped.map(|asset| asset.handle.clone().typed())
    };
    run_until(&mut app, |app| loaded(app).is_some());
    let ones = Tensor::from_slice(&[1, 2], &[1f32; 2]).unwrap();
    let (model, wiring) =
        (loaded(&app).unwrap(), Wiring::new().constant("x", ones).output::<Action>("y"));
    let [_, agent] = spawn(&mut app, model, wiring);
    run_until(&mut app, |app| action(app, agent).count == 23.0);
    assert_eq!(action(&app, agent).weight, 13.0);
}

fn error(app: &App, agent: Entity) -> String {
    let error = app.world().get::<Agent>(agent).unwrap().error();
    error.map(ToString::to_string).unwrap_or_default()
}

#[test]
fn an_agent_is_told_why_its_crowd_has_no_model() {
    let (folder, mut app) = new_app(NervurePlugin::default());
    let model = app.world().resource::<AssetServer>().load("late.onnx");
    let [crowd, agent] = spawn(&mut app, model, wiring());
    let miswired = add_counter(&mut app, wiring().output::<Action>("aim"));
    let [_, handleless] = spawn(&mut app, Handle::default(), wiring());
    run_until(&mut app, |app| error(app, agent).contains("late.onnx"));
    run_until(&mut app, |app| error(app, miswired).contains("no output `aim`"));
    run_until(&mut app, |app| error(app, handleless).contains("no asset"));
    assert!(app.world().get::<CrowdModel>(crowd).unwrap().error().is_some());

    Saver::new().save(&counter(1.0, "action"), folder.path().join("late.onnx")).unwrap();
    app.world().resource::<AssetServer>().reload("late.onnx");
    run_until(&mut app, |app| action(app, agent).count > 0.0);
    assert_eq!(error(&app, agent), "");
}

#[test]
fn a_disabled_crowd_catches_up_with_a_reload_and_goes_with_its_model() {
    let (_folder, mut app) = new_app(NervurePlugin::default());
    let agent = add_counter(&mut app, wiring());
    run_until(&mut app, |app| {
        assert_eq!(error(app, agent), "");
        action(app, agent).count > 0.0
    });
    let crowd = app.world().get::<Agent>(agent).unwrap().crowd();
    let handle = app.world().get::<CrowdModel>(crowd).unwrap().model().clone();
    app.world_mut().entity_mut(crowd).insert(Disabled);
    let model = ModelAsset(Options::new().compile(counter(2.0, "action")).unwrap());
    app.world_mut().resource_mut::<Assets<ModelAsset>>().insert(&handle, model).unwrap();
    (0..5).for_each(|_| app.update());
    app.world_mut().entity_mut(crowd).remove::<Disabled>();
    run_until(&mut app, |app| action(app, agent).weight == 2.0);

    app.world_mut().entity_mut(crowd).remove::<CrowdModel>();
    let count = action(&app, agent).count;
    app.update();
    assert_eq!(action(&app, agent).count, count);
    assert!(error(&app, agent).contains("has no `Crowd`"));
}

#[test]
fn the_ticks_after_a_hitch_share_a_budget_of_time_but_not_one_of_work() {
    let (_folder, mut app) = new_app(NervurePlugin::default().in_schedule(FixedUpdate));
    app.insert_resource(Time::<Fixed>::from_hz(64.0));
    app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::from_millis(250)));
    // Each decision takes 10 µs by this clock.
    let now = Arc::new(AtomicU64::new(0));
    let clock = now.clone();
    let tick = move |_: &mut Action, _: &[f32]| {
        clock.fetch_add(10, Relaxed);
        Ok(())
    };
    let first = add_counter(&mut app, wiring().write_with("next", tick));
    run_until(&mut app, |app| action(app, first).count > 0.0);
    let crowd = app.world().get::<Agent>(first).unwrap().crowd();
    app.world_mut().spawn_batch((1..1000).map(|id| (Agent::new(crowd, id), Action::zeroed())));

    let mut served = |budget: Budget| {
        app.insert_resource(budget);
        (0..5).for_each(|_| app.update());
        let diagnostics = app.world().resource::<DiagnosticsStore>();
        diagnostics.get_measurement(&NervurePlugin::SERVED).unwrap().value
    };
    let timed = Budget::time(Duration::from_millis(2));
    let timed = served(timed.with_clock(move || Duration::from_micros(now.load(Relaxed))));
    assert!((150.0..=220.0).contains(&timed), "{timed}");
    let counted = served(Budget::work(100_000));
    assert!(counted > 16.0 * 20.0 && counted % 16.0 == 0.0, "{counted}");
}

#[test]
fn each_asset_has_its_settings() {
    let (folder, mut app) = new_app(NervurePlugin::default());
    for name in ["plain.tflite", "coded.tflite", "meta.tflite"] {
        std::fs::write(folder.path().join(name), nervure_tests::tflite::two_ways_in().bytes())
            .unwrap();
    }
    let meta = r#"(meta_format_version: "1.0", asset: Load(
        loader: "bevy_nervure::asset::ModelLoader", settings: (entry_point: Some("negate"))))"#;
    std::fs::write(folder.path().join("meta.tflite.meta"), meta).unwrap();
    let assets = app.world().resource::<AssetServer>().clone();
    let negate = |settings: &mut ModelSettings| settings.entry_point = Some("negate".into());
    let coded = assets.load_builder().with_settings(negate).load("coded.tflite");
    let ones = Tensor::from_slice(&[2], &[1f32; 2]).unwrap();
    let wiring = Wiring::new().constant(0, ones).output::<Action>(0);
    for (model, result) in
        [(assets.load("plain.tflite"), 1.0), (coded, -1.0), (assets.load("meta.tflite"), -1.0)]
    {
        let [_, agent] = spawn(&mut app, model, wiring.clone());
        run_until(&mut app, |app| action(app, agent).count != 0.0 || !error(app, agent).is_empty());
        assert_eq!((action(&app, agent).count, error(&app, agent)), (result, String::new()));
    }
}

#[cfg(feature = "reflect")]
#[test]
fn reflection_takes_an_agent_to_another_app_and_maps_its_crowd() {
    use bevy_ecs::relationship::RelationshipHookMode;
    use bevy_reflect::serde::{ReflectDeserializer, ReflectSerializer};
    use serde::de::DeserializeSeed;

    let [(_old_folder, mut old), (_new_folder, mut new)] =
        [(); 2].map(|()| new_app(NervurePlugin::default()));
    let agent = add_counter(&mut old, wiring());
    run_until(&mut old, |app| action(app, agent).count == 7.0);
    let (saved, registry) = (
        old.world().get::<Agent>(agent).unwrap(),
        new.world().resource::<AppTypeRegistry>().clone(),
    );
    let registry = registry.read();
    let text = serde_json::to_string(&ReflectSerializer::new(saved, &registry)).unwrap();
    let plain: Agent = serde_json::from_str(&serde_json::to_string(saved).unwrap()).unwrap();
    assert_eq!((plain.crowd(), plain.to_bytes()), (saved.crowd(), saved.to_bytes()));
    assert!(serde_json::from_str::<Agent>(r#"{"crowd": 1, "bytes": [1, 2]}"#).is_err());

    new.world_mut().spawn_empty();
    let loaded = add_counter(&mut new, wiring());
    run_until(&mut new, |app| action(app, loaded).count > 0.0);
    let crowd = new.world().get::<Agent>(loaded).unwrap().crowd();
    assert_ne!(crowd, saved.crowd());
    let mut json = serde_json::Deserializer::from_str(&text);
    let value = ReflectDeserializer::new(&registry).deserialize(&mut json).unwrap();
    let component = registry.get_type_data::<ReflectComponent>(std::any::TypeId::of::<Agent>());
    component.unwrap().apply_or_insert_mapped(
        &mut new.world_mut().entity_mut(loaded),
        &*value,
        &registry,
        &mut (saved.crowd(), crowd),
        RelationshipHookMode::Run,
    );
    new.insert_resource(*old.world().resource::<bevy_nervure::FrameNumber>());
    new.update();
    assert_eq!(action(&new, loaded).count, 8.0);
}
