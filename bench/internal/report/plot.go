package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Plot is a line chart. Points that an axis cannot show (NaN, infinite, or not positive on a
// logarithmic axis) are left out.
type Plot struct {
	Title  string
	X, Y   Axis
	Series []Series
	Bands  []Band
}

// Axis is linear, and then includes 0, unless Log is set.
type Axis struct {
	Label string
	Log   bool
	// Ticks replaces the automatic choice of labelled values.
	Ticks []float64
	// Names replaces the spelling of some values, such as 2Mi for 2097152.
	Names map[float64]string
}

// Series is one line, through its points in their order.
type Series struct {
	Name   string
	Points []Point
	// Dashed suits bounds and references.
	Dashed bool
	// Faulty draws red crosses and no line.
	Faulty bool
}

// Point has a whisker from Low to High if they differ.
type Point struct{ X, Y, Low, High float64 }

// Band shades an interval of the x axis.
type Band struct {
	From, To float64
	Label    string
}

// The drawing area, inside the template's 320 by 250 view box.
const (
	left, right, top, bottom = 58.0, 312.0, 18.0, 204.0
	// A label needs charWidth for each character, and lineHeight.
	charWidth, lineHeight = 8.0, 18.0
	// colors counts the template's classes s0, s1 and so on.
	colors = 14
	// maxMarks is the most points of one line that get a marker.
	maxMarks = 12
)

// markers are SVG paths around the current point: a circle, a square, two triangles and a diamond. Their
// number shares no factor with colors, so 70 lines differ in one or the other.
var markers = []string{
	"m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "m-3-3h6v6h-6z", "m0-4l4 7h-8z", "m0 4l4-7h-8z", "m0-4l4 4l-4 4l-4-4z",
}

const crossMarker = "m-4-4l8 8m0-8l-8 8"

// figure is a plot in view-box coordinates, ready for the template.
type figure struct {
	Plot
	Left, Right, Top, Bottom float64
	XTicks, YTicks           []tick
	Lines                    []line
	Shades                   []shade
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name, Class, Path, Marker string
	Faulty                    bool
	Marks                     []mark
}

type mark struct {
	X, Y, Low, High float64
	Tip             string
}

type shade struct {
	X, Width, Middle float64
	Label            string
}

func layOut(p Plot) figure {
	f := figure{Plot: p, Left: left, Right: right, Top: top, Bottom: bottom}
	var xs, ys []float64
	shown := make([][]Point, len(p.Series))
	for i, s := range p.Series {
		for _, pt := range s.Points {
			if !p.X.shows(pt.X) || !p.Y.shows(pt.Y) {
				continue
			}
			if pt.Low == pt.High || !p.Y.shows(pt.Low) || !p.Y.shows(pt.High) {
				pt.Low, pt.High = pt.Y, pt.Y
			}
			shown[i] = append(shown[i], pt)
			xs, ys = append(xs, pt.X), append(ys, pt.Y, pt.Low, pt.High)
		}
	}
	if len(xs) == 0 {
		return f
	}
	x := newScale(p.X, xs, left+16, right-16)
	y := newScale(p.Y, ys, bottom, top)
	f.XTicks = x.labelled(func(label string) float64 { return charWidth * float64(len(label)+1) })
	f.YTicks = y.labelled(func(string) float64 { return lineHeight })
	for _, b := range p.Bands {
		if p.X.shows(b.From) && p.X.shows(b.To) {
			from, to := x.place(b.From), x.place(b.To)
			f.Shades = append(f.Shades, shade{from, round(to - from), round((from + to) / 2), b.Label})
		}
	}
	for i, s := range p.Series {
		if len(shown[i]) > 0 {
			f.Lines = append(f.Lines, drawLine(s, i, shown[i], x, y))
		}
	}
	return f
}

func drawLine(s Series, index int, points []Point, x, y scale) line {
	l := line{Name: s.Name, Faulty: s.Faulty, Class: fmt.Sprintf("s%d", index%colors), Marker: markers[index%len(markers)]}
	switch {
	case s.Faulty:
		l.Class = "faulty"
		l.Marker = crossMarker
	case s.Dashed:
		l.Class += " dashed"
	}
	var path strings.Builder
	// Lines with many points mark every few, each line from a point of its own.
	every := (len(points) + maxMarks - 1) / maxMarks
	for i, pt := range points {
		m := mark{x.place(pt.X), y.place(pt.Y), y.place(pt.Low), y.place(pt.High),
			fmt.Sprintf("%s: %s at %s", s.Name, y.axis.spell(pt.Y), x.axis.spell(pt.X))}
		fmt.Fprintf(&path, "%g,%g ", m.X, m.Y)
		if s.Faulty || i%every == index%every {
			l.Marks = append(l.Marks, m)
		}
	}
	l.Path = path.String()
	return l
}

func (a Axis) shows(v float64) bool {
	return !math.IsNaN(v) && !math.IsInf(v, 0) && (!a.Log || v > 0)
}

func (a Axis) spell(v float64) string {
	if name, ok := a.Names[v]; ok {
		return name
	}
	return short(v)
}

// scale maps the values [low, high] to the coordinates [from, to].
type scale struct {
	axis                Axis
	low, high, from, to float64
	ticks               []float64
}

func newScale(a Axis, values []float64, from, to float64) scale {
	s := scale{axis: a, low: slices.Min(values), high: slices.Max(values), from: from, to: to}
	s.ticks = slices.DeleteFunc(slices.Sorted(slices.Values(a.Ticks)), func(v float64) bool { return !a.shows(v) })
	if !a.Log {
		s.low = min(s.low, 0)
	}
	switch {
	case len(s.ticks) > 0:
	case a.Log:
		s.ticks = logTicks(s.low, s.high)
	default:
		s.ticks = linearTicks(s.low, s.high)
	}
	s.low, s.high = min(s.low, s.ticks[0]), max(s.high, s.ticks[len(s.ticks)-1])
	return s
}

func (s scale) place(v float64) float64 {
	share := (v - s.low) / (s.high - s.low)
	if s.axis.Log {
		share = math.Log(v/s.low) / math.Log(s.high/s.low)
	}
	if s.low == s.high {
		share = 0.5
	}
	return round(s.from + min(max(share, 0), 1)*(s.to-s.from))
}

// labelled keeps the ticks whose labels do not touch, given each label's extent along the axis.
func (s scale) labelled(extent func(label string) float64) []tick {
	var ticks []tick
	for _, v := range s.ticks {
		next := tick{s.place(v), s.axis.spell(v)}
		if len(ticks) > 0 {
			last := ticks[len(ticks)-1]
			if math.Abs(next.At-last.At) < (extent(next.Label)+extent(last.Label))/2 {
				continue
			}
		}
		ticks = append(ticks, next)
	}
	return ticks
}

// linearTicks covers [low, high] in at most about six round steps.
func linearTicks(low, high float64) []float64 {
	if high <= low {
		high = low + 1
	}
	rough := (high - low) / 6
	unit := math.Pow(10, math.Floor(math.Log10(rough)))
	step := 10 * unit
	for _, m := range []float64{5, 2, 1} {
		if m*unit >= rough {
			step = m * unit
		}
	}
	var ticks []float64
	for i := math.Floor(low / step); i <= math.Ceil(high/step); i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}

// logTicks covers [low, high] with powers of ten, and their doubles and halves if there is room.
func logTicks(low, high float64) []float64 {
	multiples := []float64{1, 2, 5}
	if high/low > 300 {
		multiples = multiples[:1]
	}
	var ticks []float64
	for unit := math.Pow(10, math.Floor(math.Log10(low))); ; unit *= 10 {
		for _, m := range multiples {
			if m*unit <= low {
				ticks = ticks[:0]
			}
			ticks = append(ticks, m*unit)
			if m*unit >= high {
				return ticks
			}
		}
	}
}

// short spells v in four digits at most, with k, M or G.
func short(v float64) string {
	suffix := ""
	if math.Abs(v) >= 1e4 {
		for _, next := range []string{"k", "M", "G"} {
			if math.Abs(v) >= 1e3 {
				v /= 1e3
				suffix = next
			}
		}
	}
	return strconv.FormatFloat(v, 'g', 4, 64) + suffix
}

func round(v float64) float64 { return math.Round(v*10) / 10 }
