//! A copybook and options to a plan: steps that find each field in a record, and the columns they fill.
//!
//! Groups are flattened. Only OCCURS nests, as a list, so a "scope" is the record or one table's element.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::copybook::{Area, Body, Item, Role, area_size};
use super::field::Kind;
use super::floats::Floats;
use super::names::{Unnamed, name_columns};
use super::segments::{Segments, contains, same_name};
use crate::metadata::{LENGTH, PICTURE};

/// Bounds what REDEFINES can make of one record.
const DECODED_BYTES_MAX: usize = 256 << 20;
/// What a value costs beyond its bytes, in the measure that bounds a batch.
pub(super) const VALUE_WEIGHT: usize = 8;

/// An elementary field.
pub(super) struct Leaf {
    /// The enclosing groups' names, outermost first, and then its own.
    pub path: Vec<String>,
    pub kind: Kind,
    pub size: usize,
    pub run: usize,
    /// From the start of its run.
    pub offset: usize,
    /// From the start of the record, in first occurrences and with every table full.
    pub nominal_offset: usize,
    /// Whether it lies there in every record that has it, and only once.
    pub is_fixed: bool,
    pub role: Role,
    /// For each segment, whether its records have the field.
    pub segments: Vec<bool>,
    pub view: View,
}

impl Leaf {
    pub fn is_filler(&self) -> bool {
        self.name() == "FILLER"
    }

    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }
}

/// How a field stands to the REDEFINES around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum View {
    /// Alone on its bytes, or chosen by the segment field.
    Sole,
    /// The first definition of bytes that others redefine.
    First,
    /// A redefinition that no segment chooses, so its bytes may well be something else.
    Other,
}

/// Fields at fixed distances from one another.
#[derive(Default)]
pub(super) struct Run {
    pub leaves: Vec<usize>,
    pub size: usize,
    /// Without the spare bytes at the end of a record.
    pub declared_size: usize,
    pub weight: usize,
}

pub(super) struct Table {
    pub index: usize,
    pub name: String,
    pub max: usize,
    pub element_size: usize,
    /// The leaf that holds the number of elements.
    pub counter: Option<usize>,
    pub view: View,
    pub steps: Vec<Step>,
}

pub(super) struct Alternative {
    /// For each segment, whether this applies to it. `None` applies to all records.
    pub segments: Option<Vec<bool>>,
    pub steps: Vec<Step>,
}

impl Alternative {
    pub fn applies_to(&self, segment: usize) -> bool {
        self.segments.as_ref().is_none_or(|segments| segments.get(segment) == Some(&true))
    }
}

pub(super) enum Step {
    Run(usize),
    Table(Table),
    /// Takes `size` bytes, or as many as the longest alternative that applies, if that is more.
    Overlay {
        alternatives: Vec<Alternative>,
        size: usize,
    },
}

#[derive(Clone)]
pub(super) struct Column {
    pub field: FieldRef,
    pub source: Source,
}

#[derive(Clone)]
pub(super) enum Source {
    Leaf(usize),
    List { table: usize, max: usize, item: Box<Column> },
    Struct(Vec<Column>),
}

impl Column {
    /// Visits each leaf with the name that it goes by. That of a list's item is the list's, `name`.
    pub fn visit_leaves(&self, name: &str, visit: &mut impl FnMut(&str, usize)) {
        match &self.source {
            Source::Leaf(leaf) => visit(name, *leaf),
            Source::List { item, .. } => item.visit_leaves(name, visit),
            Source::Struct(members) => {
                members.iter().for_each(|member| member.visit_leaves(member.field.name(), visit))
            }
        }
    }

    pub fn first_leaf(&self) -> usize {
        let mut first = None;
        self.visit_leaves("", &mut |_, leaf| first = first.or(Some(leaf)));
        first.unwrap_or(0)
    }

    /// The column with only the leaves that `is_kept` marks, if it has any.
    pub fn keeping(&self, is_kept: &[bool]) -> Option<Column> {
        let field = Field::clone(&self.field);
        match &self.source {
            Source::Leaf(leaf) => is_kept[*leaf].then(|| self.clone()),
            &Source::List { table, max, ref item } => {
                Some(Column::list(field, table, max, item.keeping(is_kept)?))
            }
            Source::Struct(members) => {
                Column::group(field, members.iter().filter_map(|member| member.keeping(is_kept)).collect())
            }
        }
    }

    /// `field` gives all but the type.
    fn list(field: Field, table: usize, max: usize, item: Column) -> Column {
        let field = Arc::new(field.with_data_type(DataType::List(item.field.clone())));
        Column { field, source: Source::List { table, max, item: Box::new(item) } }
    }

    /// `field` gives all but the type. A group of no members is no column.
    fn group(field: Field, members: Vec<Column>) -> Option<Column> {
        let fields: Fields = members.iter().map(|member| member.field.clone()).collect();
        let field = Arc::new(field.with_data_type(DataType::Struct(fields)));
        (!members.is_empty()).then_some(Column { field, source: Source::Struct(members) })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Choices {
    pub floats: Floats,
    pub fixed_occurs: bool,
}

pub(super) struct Plan {
    pub leaves: Vec<Leaf>,
    /// Run 0 is the start of every record, and holds only the segment field.
    pub runs: Vec<Run>,
    pub steps: Vec<Step>,
    pub table_count: usize,
    /// With all FILLER, of which an import keeps only some.
    pub columns: Vec<Column>,
    pub selector: Option<usize>,
    pub size: usize,
    /// Whether some records need fewer than `size` bytes.
    pub is_variable: bool,
    pub choices: Choices,
}

impl Plan {
    pub fn new(
        areas: &[Area],
        segments: &Segments,
        trailer_fields: &[&str],
        choices: Choices,
    ) -> Result<Plan, String> {
        let plan = Plan {
            leaves: Vec::new(),
            runs: vec![Run::default()],
            steps: Vec::new(),
            table_count: 0,
            columns: Vec::new(),
            selector: None,
            size: areas.iter().map(|area| area_size(area)).sum(),
            is_variable: false,
            choices,
        };
        let mut planner = Planner {
            plan,
            segments,
            trailer_fields,
            applies: vec![true; segments.count()],
            path: Vec::new(),
            in_reach: Vec::new(),
            fillers: 0,
            weight: 0,
            slid: false,
        };
        let (mut steps, mut columns) = (Vec::new(), Vec::new());
        let place =
            Place { at: 0, view: View::Sole, repeats: 1, in_table: false, hidden: false, is_record: true };
        planner.areas(areas, place, &mut steps, &mut columns)?;
        let mut plan = planner.plan;
        steps.insert(0, Step::Run(0));
        (plan.steps, plan.columns) = (steps, name_columns(columns));
        if let (Some(name), None) = (&segments.field, plan.selector) {
            return Err(format!("the segment field {name} is not an elementary field of the copybook"));
        }

        Ok(plan)
    }
}

#[derive(Clone, Copy)]
struct Place {
    at: usize,
    view: View,
    repeats: usize,
    in_table: bool,
    /// Inside an alternative that no segment chooses: nothing but the segment field is read.
    hidden: bool,
    is_record: bool,
}

struct Planner<'a> {
    plan: Plan,
    segments: &'a Segments,
    trailer_fields: &'a [&'a str],
    /// For each segment, whether its records have the item being planned.
    applies: Vec<bool>,
    path: Vec<String>,
    /// The leaves that can count a table here: those before it and outside finished tables.
    in_reach: Vec<usize>,
    fillers: usize,
    weight: usize,
    /// Whether a DEPENDING ON came before, so that offsets vary.
    slid: bool,
}

impl Planner<'_> {
    fn areas(
        &mut self,
        areas: &[Area],
        mut place: Place,
        steps: &mut Vec<Step>,
        columns: &mut Vec<Unnamed>,
    ) -> Result<(), String> {
        let is_record = std::mem::take(&mut place.is_record) && areas.len() == 1;
        for area in areas {
            let chosen = self.segments.choose(area);
            if let ([item], None) = (&area[..], &chosen) {
                self.item(item, place, steps, columns)?;
            } else {
                let (slid_before, mut slides) = (self.slid, false);
                let mut alternatives = Vec::new();
                let is_trailer = |item: &Item| {
                    chosen.is_none() && self.trailer_fields.iter().any(|name| contains(item, name))
                };
                let is_trailer: Vec<bool> = area.iter().map(is_trailer).collect();
                let views = is_trailer.iter().filter(|&&is_trailer| !is_trailer).count();
                for (index, item) in area.iter().enumerate() {
                    if is_trailer[index] && views > 0 {
                        // FILLER keeps the numbers that export, which knows of no trailer, gives it.
                        self.fillers += filler_count(item);
                        continue;
                    }
                    let segments = chosen.as_ref().map(|chosen| chosen[index].clone());
                    let mut inner = place;
                    match &segments {
                        Some(segments) => inner.hidden |= !segments.contains(&true),
                        None if views == 1 => {}
                        None => {
                            inner.view = place.view.max(if alternatives.is_empty() {
                                View::First
                            } else {
                                View::Other
                            })
                        }
                    }
                    let mut steps = Vec::new();
                    self.slid = slid_before;
                    let outer = self.applies.clone();
                    self.applies
                        .iter_mut()
                        .zip(segments.iter().flatten())
                        .for_each(|(applies, own)| *applies &= own);
                    self.item(item, inner, &mut steps, columns)?;
                    self.applies = outer;
                    slides |= self.slid && !slid_before;
                    alternatives.push(Alternative { segments, steps });
                }
                self.slid = slid_before || slides;
                self.plan.is_variable |= is_record;
                steps.push(Step::Overlay {
                    alternatives,
                    size: if is_record || slides { 0 } else { area_size(area) },
                });
            }
            place.at += area_size(area);
        }
        Ok(())
    }

    fn item(
        &mut self,
        item: &Item,
        place: Place,
        steps: &mut Vec<Step>,
        columns: &mut Vec<Unnamed>,
    ) -> Result<(), String> {
        self.path.push(item.label().to_owned());
        match &item.occurs {
            None => self.body(item, place, steps, columns)?,
            Some(_) if place.hidden => {}
            Some(occurs) => {
                let counter =
                    occurs.depending_on.as_ref().map(|names| self.counter(item, names)).transpose()?;
                let index = self.plan.table_count;
                self.plan.table_count += 1;
                let (mut body, mut inner, reach) = (Vec::new(), Vec::new(), self.in_reach.len());
                let element = Place { repeats: place.repeats * occurs.max, in_table: true, ..place };
                self.body(item, element, &mut body, &mut inner)?;
                self.in_reach.truncate(reach);
                let slides = counter.is_some() && !self.plan.choices.fixed_occurs;
                self.slid |= slides;
                self.plan.is_variable |= slides;
                columns.extend(self.list_column(item, index, occurs.max, inner));
                let (name, max, element_size) = (item.label().to_owned(), occurs.max, item.size);
                steps.push(Step::Table(Table {
                    index,
                    name,
                    max,
                    element_size,
                    counter,
                    view: place.view,
                    steps: body,
                }));
            }
        }
        self.path.pop();
        Ok(())
    }

    fn list_column(
        &mut self,
        item: &Item,
        table: usize,
        max: usize,
        mut inner: Vec<Unnamed>,
    ) -> Option<Unnamed> {
        let unnamed = || Field::new("", DataType::Null, true);
        let (path, element) = match item.body {
            Body::Field { .. } => inner.pop()?,
            Body::Group(_) => {
                let group = Column::group(unnamed(), name_columns(inner))?;
                (self.column_path(item), group)
            }
        };
        let item = Column { field: Arc::new(Field::clone(&element.field).with_name("item")), ..element };
        Some((path, Column::list(unnamed(), table, max, item)))
    }

    fn column_path(&mut self, item: &Item) -> Vec<String> {
        let mut path: Vec<String> = self.path.iter().filter(|name| *name != "FILLER").cloned().collect();
        if item.name.is_none() {
            self.fillers += 1;
            path.push(format!("FILLER_{}", self.fillers));
        }
        path
    }

    fn counter(&self, table: &Item, names: &[String]) -> Result<usize, String> {
        let is_named = |leaf: &Leaf| {
            let mut path = leaf.path.iter().rev();
            same_name(leaf.name(), &names[0])
                && names.iter().all(|name| path.any(|step| same_name(step, name)))
        };
        let found = self.in_reach.iter().rev().copied().find(|&leaf| is_named(&self.plan.leaves[leaf]));
        let why = match found.map(|leaf| (leaf, &self.plan.leaves[leaf].kind)) {
            Some((leaf, Kind::Number(number))) if number.scale == 0 => return Ok(leaf),
            Some(_) => "is not a whole number",
            None => "is not a field that comes before it in the record",
        };
        Err(format!("line {}: {} depends on {}, which {why}", table.line, table.label(), names[0]))
    }

    fn body(
        &mut self,
        item: &Item,
        place: Place,
        steps: &mut Vec<Step>,
        columns: &mut Vec<Unnamed>,
    ) -> Result<(), String> {
        let (kind, picture) = match &item.body {
            Body::Group(areas) => return self.areas(areas, place, steps, columns),
            Body::Field { kind, picture } => (kind, picture),
        };
        let index = self.plan.leaves.len();
        let is_selector = self.plan.selector.is_none()
            && item.name.as_ref().zip(self.segments.field.as_ref()).is_some_and(|(a, b)| same_name(a, b));
        if is_selector && (place.in_table || self.slid) {
            return Err(format!(
                "the segment field {} must not be in an OCCURS or after a DEPENDING ON",
                item.label()
            ));
        }
        if place.hidden && !is_selector {
            return Ok(());
        }
        self.weight += place.repeats * (item.size + VALUE_WEIGHT);
        if self.weight > DECODED_BYTES_MAX {
            return Err("its fields and their redefinitions pass the limit of 256 MiB for one record".into());
        }
        let mut run = match steps.last() {
            Some(&Step::Run(run)) => run,
            _ => {
                steps.push(Step::Run(self.plan.runs.len()));
                self.plan.runs.push(Run::default());
                self.plan.runs.len() - 1
            }
        };
        let mut offset = self.plan.runs[run].size;
        self.plan.runs[run].size += item.size;
        if item.role != Role::Spare {
            self.plan.runs[run].declared_size = self.plan.runs[run].size;
        }
        if is_selector {
            (self.plan.selector, run, offset) = (Some(index), 0, place.at);
        }
        self.plan.runs[run].leaves.push(index);
        self.plan.runs[run].weight += item.size + VALUE_WEIGHT;
        // FILLER holds anything, whatever its picture says, and only text gives back any bytes.
        let kind = if item.name.is_some() { kind.clone() } else { Kind::Text { justified: false } };
        let mut metadata = HashMap::from([(LENGTH.to_owned(), item.size.to_string())]);
        metadata.extend(picture.clone().map(|picture| (PICTURE.to_owned(), picture)));
        let field = Field::new("", kind.data_type(item.size, self.plan.choices.floats), true);
        let column = Column { field: Arc::new(field.with_metadata(metadata)), source: Source::Leaf(index) };
        columns.push((self.column_path(item), column));
        let segments = self.applies.iter().map(|applies| applies | is_selector).collect();
        let (is_fixed, role) = (!place.in_table && !self.slid, item.role);
        self.in_reach.push(index);
        let (path, size, nominal_offset, view) = (self.path.clone(), item.size, place.at, place.view);
        self.plan.leaves.push(Leaf {
            path,
            kind,
            size,
            run,
            offset,
            nominal_offset,
            is_fixed,
            role,
            segments,
            view,
        });
        Ok(())
    }
}

/// The numbers that an item's FILLER takes.
fn filler_count(item: &Item) -> usize {
    match &item.body {
        Body::Field { .. } => usize::from(item.name.is_none()),
        Body::Group(areas) => {
            usize::from(item.name.is_none() && item.occurs.is_some())
                + areas.iter().flatten().map(filler_count).sum::<usize>()
        }
    }
}
