// Written by `python tests/app/test_payloads.py` from app/frontend/payloads.py, which explains each type.

export interface ClassStyle {
  name: string;
  colour: string;
}

export interface PackedPoints {
  key: string;
  title: string;
  class_names: string[];
  training_from: number | null;
  labels: string;
  places: string;
  predicted: string;
  confidence: string;
  outlier: string;
}

export interface FieldImage {
  url: string;
  extent: number[];
  opacity: number;
  has_sea: boolean;
}

export interface Contour {
  kind: "shore" | "half" | "border";
  class_index: number;
  places: number[][];
}

export interface ClassLabel {
  class_index: number;
  at: number[];
  centroid: number[] | null;
}

export interface Inks {
  deep: string;
  shallow: string;
  line: string;
  land: string;
  sand: string;
  ink: string;
}

export interface SeaChart {
  centres: number[][];
  radii: number[];
  counts: number[];
  levels: number[];
  rings: number[][];
  shallows: number[][][][];
  cells: number[][][];
  light: Inks;
  dark: Inks;
}

export interface Geometry {
  coloured_classes: number[];
  axes: string[] | null;
  home: number[];
  floor: number | null;
  ring: number | null;
  field: FieldImage | null;
  contours: Contour[];
  class_labels: ClassLabel[];
  chart: SeaChart | null;
}

export interface PackedMap {
  coloured_classes: number[];
  axes: string[] | null;
  home: number[];
  floor: number | null;
  ring: number | null;
  field: FieldImage | null;
  contours: Contour[];
  class_labels: ClassLabel[];
  chart: SeaChart | null;
  classes: ClassStyle[];
  test_set: PackedPoints;
  outlier_set: PackedPoints;
}

export interface SpriteSheet {
  url: string;
  columns: number;
  count: number;
}

export interface Mark {
  at: number[];
  label: string;
  colour: string | null;
  shape: number;
}

export interface Disc {
  at: number[];
  radius: number;
  kind: "certified" | "leash" | "ring" | "proof";
  label: string;
}

export interface Segment {
  from: number[];
  to: number[];
  label: string;
}

export interface Highlight {
  places: number[][];
  shape: number | "cross";
  colour?: string;
  name?: string;
}

export interface Cloud {
  places: number[][];
  colours: (string | null)[];
  name: string;
}

export interface Overlay {
  marks?: Mark[];
  discs?: Disc[];
  segments?: Segment[];
  highlights?: Highlight[];
  clouds?: Cloud[];
  focus?: number[][];
  only?: number[] | null;
  close_up?: boolean;
  faint?: boolean;
  show_outliers?: boolean;
}

export interface MapData {
  base_url: string;
  test_sprites: SpriteSheet | null;
  outlier_sprites: SpriteSheet | null;
  overlay: Overlay;
}

export interface MapPanelData {
  map: MapData;
  height: string;
  selectable: boolean;
}

export interface OpenEvent {
  kind: "open";
  page: "inspect" | "attack";
  set_key: string;
  index: number;
}

export interface SelectEvent {
  kind: "select";
  test: number[];
  outliers: number[];
}

export interface Frame {
  image: string;
  change: string;
  size: string;
  predicted: number;
  confidence: string;
  verdict: string;
}

export interface ConfidenceCurve {
  class_index: number;
  values: number[];
}

export interface Milestone {
  kind: "rejected" | "fooled";
  step: number;
  label: string;
}

export interface ImageDetail {
  kind: "image";
  classes: ClassStyle[];
  frames: Frame[];
  curves: ConfidenceCurve[];
  milestones: Milestone[];
  tau: number | null;
  magnification: number;
}

export interface CrowdDetail {
  kind: "crowd";
  counts: number[][];
  faint: boolean[];
}

export interface Recording {
  title: string;
  map: MapData;
  places: number[][][];
  outcomes: number[][];
  detail: ImageDetail | CrowdDetail;
}

export interface OutcomeColours {
  held: string;
  rejected: string;
  fooled: string;
  wrong: string;
}

export interface PlayerData {
  id: string;
  step_name: string;
  expected_steps: number | null;
  follow: boolean;
  autoplay: boolean;
  done: number;
  recordings: Recording[];
  colours: OutcomeColours;
}

export interface Picture {
  url: string;
  title: string;
  caption?: string;
}

export interface TilesData {
  pictures: Picture[];
}

export interface Cell {
  text?: string;
  pictures?: Picture[];
  meter?: number;
}

export interface Column {
  title: string;
  sortable: boolean;
}

export interface Sort {
  column: number;
  descending: boolean;
}

export interface TableRow {
  id: number | null;
  cells: Cell[];
}

export interface TableData {
  label: string;
  columns: Column[];
  rows: TableRow[];
  sort: Sort | null;
  picked: number | null;
  page: number;
  pages: number;
}

export interface TableEvent {
  kind: "sort" | "page" | "pick";
  value: number;
}

export interface MatrixCell {
  label: number;
  predicted: number;
}

export interface MatrixData {
  class_indices: number[];
  names: string[];
  counts: number[][];
  picked: MatrixCell | null;
}

export interface HistogramSeries {
  name: string;
  colour: string;
  counts: number[];
}

export interface BinRange {
  first: number;
  last: number;
}

export interface HistogramData {
  edges: number[];
  series: HistogramSeries[];
  axis: string;
  threshold: number;
  selected: BinRange | null;
}

export interface HistogramEvent {
  selected: BinRange | null;
}

export interface AddressData {
  path: string;
  query: string;
  paths: string[];
}
