//! SVG charts.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::inert;

const WIDTH: u32 = 900;
const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(90, 90, 90),
    RGBColor(200, 190, 40),
];

/// One chart among those stacked in a file.
pub struct Panel<X> {
    /// The heading.
    pub title: String,
    /// What the horizontal axis measures.
    pub x_label: String,
    /// What the vertical axis measures.
    pub y_label: String,
    /// Each line or colour of bar: its name and its points.
    pub series: Vec<(String, Vec<(X, f64)>)>,
}

impl<X> Panel<X> {
    fn points(&self) -> impl Iterator<Item = &(X, f64)> {
        self.series.iter().flat_map(|(_, points)| points)
    }

    fn ceiling(&self) -> f64 {
        self.points().map(|point| point.1).fold(f64::EPSILON, f64::max) * 1.1
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Draws groups of bars, a group for each name among the points.
pub fn bars(path: &Path, panels: &[Panel<String>]) -> Result<()> {
    stack(path, panels, |area, panel| {
        let groups = panel.points().map(|point| &point.0).unique().collect_vec();
        let mut chart =
            frame(area).build_cartesian_2d(0.0..groups.len() as f64, 0.0..panel.ceiling())?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().x_labels(0).max_light_lines(0);
        mesh.x_desc(&panel.x_label).y_desc(&panel.y_label).draw()?;
        let width = 0.8 / panel.series.len() as f64;
        let small = TextStyle::from((FONT, 11));
        for (index, group) in groups.iter().enumerate() {
            let below = small.pos(Pos::new(HPos::Center, VPos::Top));
            let label = EmptyElement::at((index as f64 + 0.5, 0.0))
                + Text::new(inert(group), (0, 8), below);
            chart.plotting_area().draw(&label)?;
            for (rank, (_, points)) in panel.series.iter().enumerate() {
                let left = index as f64 + 0.1 + rank as f64 * width;
                let bar = points.iter().find(|point| point.0 == **group).map(|point| {
                    Rectangle::new([(left, 0.0), (left + width, point.1)], colour(rank).filled())
                });
                chart.draw_series(bar)?;
            }
        }
        Ok(())
    })
}

/// Draws curves over a logarithmic horizontal axis.
pub fn curves(path: &Path, panels: &[Panel<f64>]) -> Result<()> {
    stack(path, panels, |area, panel| {
        // The library's logarithmic axis leaves a narrow span without ticks.
        let xs = || panel.points().map(|point| point.0.log10());
        let span = xs().fold(f64::MAX, f64::min) - 0.05..xs().fold(0.0, f64::max) + 0.05;
        let mut chart = frame(area).build_cartesian_2d(span, 0.0..panel.ceiling())?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).x_label_formatter(&|x| format!("{:.0}", 10f64.powf(*x)));
        mesh.x_desc(&panel.x_label).y_desc(&panel.y_label).draw()?;
        for (rank, (_, points)) in panel.series.iter().enumerate() {
            let stroke = colour(rank).filled().stroke_width(2);
            let points = points.iter().map(|&(x, y)| (x.log10(), y));
            chart.draw_series(LineSeries::new(points, stroke).point_size(3))?;
        }
        Ok(())
    })
}

fn colour(rank: usize) -> RGBColor {
    COLOURS[rank % COLOURS.len()]
}

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin(12).x_label_area_size(40).y_label_area_size(56);
    builder
}

/// Gives each panel a title, a legend and an area to `plot` in.
fn stack<X>(
    path: &Path,
    panels: &[Panel<X>],
    plot: impl Fn(&Area<'_>, &Panel<X>) -> Result<()>,
) -> Result<()> {
    let mut svg = String::new();
    {
        let size = (WIDTH, 340 * panels.len().max(1) as u32);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        for (area, panel) in root.split_evenly((panels.len().max(1), 1)).iter().zip(panels) {
            let area = area.margin(8, 0, 0, 0).titled(&inert(&panel.title), (FONT, 18))?;
            let (area, legend) = area.split_horizontally(WIDTH - 130);
            plot(&area, panel)?;
            for (rank, (name, _)) in panel.series.iter().enumerate() {
                let top = 14 + 20 * rank as i32;
                legend.draw(&Rectangle::new([(0, top), (12, top + 12)], colour(rank).filled()))?;
                legend.draw(&Text::new(inert(name), (18, top + 1), (FONT, 14)))?;
            }
        }
        root.present()?;
    }
    std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}
