package main

import (
	"cmp"
	"regexp"
	"slices"
)

// A Row is one piece of work, done by oncelog and by those it is compared with.
type Row struct {
	Name string // What -rows selects.
	Work string // The table's description.

	// Order sorts the table: log 100, IDs 200, groups 300, transactions and
	// compaction 400, library 500, start 600, cluster 700.
	Order int

	Sides   []Side // oncelog's comes first.
	Targets []Target

	// Run does the work once on one side, and reports through the Trial.
	Run func(*Trial) error

	Cold   bool // No warm-up run.
	Rounds int  // If not zero, caps -rounds, for slow rows.
}

// A Side is one contender in a row.
type Side struct {
	Name   string
	Peer   *Peer              // The servers it needs; nil for work in this process.
	Topics []string           // Settings, as NAME=VALUE, that Trial.Topic adds.
	Run    func(*Trial) error // If set, replaces the row's Run.
}

// A Metric is one thing that a run measures.
type Metric struct {
	Name string
	Unit string
}

// The metrics that Trial.Measure reports. A row may define others.
var (
	Rate   = Metric{"rate", "/s"}
	CPU    = Metric{"CPU each", "µs"}
	Memory = Metric{"anonymous memory", "MB"}
	Stolen = Metric{"time that the hypervisor held the cores back", "%"}
)

// Elapsed is for rows that time one event.
var Elapsed = Metric{"time", "ms"}

// A Target bounds a metric of the row's first side.
type Target struct {
	Metric  Metric
	Against string  // A side, whose median divides ours; "" bounds the value itself.
	Bound   float64 // Zero shows the figures without a verdict.
	AtMost  bool
	OrUnder float64 // If not zero, a value under this meets the target whatever the ratio.
}

func atLeast(m Metric, bound float64, against string) Target {
	return Target{Metric: m, Against: against, Bound: bound}
}

func atMost(m Metric, bound float64, against string) Target {
	return Target{Metric: m, Against: against, Bound: bound, AtMost: true}
}

// allRows lists every row, by Order.
var allRows = checkedRows(slices.Concat(
	clusterRows(),
	compactionRows(),
	connectionRows(),
	connectionHTTPRows(),
	consumeRows(),
	fetchGrowthRows(),
	groupRows(),
	growthRows(),
	idRows(),
	idTopicRows(),
	libraryRows(),
	limitRows(),
	mirrorRows(),
	produceRows(),
	queueRows(),
	serialRows(),
	startupRows(),
	topicGrowthRows(),
	txnRows(),
))

func checkedRows(rows []Row) []Row {
	for i, row := range rows {
		if slices.ContainsFunc(rows[:i], func(r Row) bool { return r.Name == row.Name }) {
			panic("two rows are named " + row.Name)
		}
		for _, t := range row.Targets {
			if t.Against != "" && !slices.Contains(row.sideNames(), t.Against) {
				panic("row " + row.Name + " has no side " + t.Against)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.Order, b.Order) })
	return rows
}

func (r Row) sideNames() []string {
	names := make([]string, len(r.Sides))
	for i, s := range r.Sides {
		names[i] = s.Name
	}
	return names
}

// withRelease adds a side that does what the row's first does, on the last release.
func (r Row) withRelease() Row {
	side := r.Sides[0]
	if side.Peer == nil || side.Peer.Release == nil || slices.Contains(r.sideNames(), releaseSide.Name) {
		return r
	}
	side.Name, side.Peer = releaseSide.Name, side.Peer.Release
	r.Sides = append(slices.Clone(r.Sides), side)
	return r
}

func selectRows(rows, sides *regexp.Regexp, release bool) []Row {
	var selected []Row
	for _, row := range allRows {
		if release {
			row = row.withRelease()
		}
		row.Sides = slices.DeleteFunc(slices.Clone(row.Sides), func(s Side) bool { return !sides.MatchString(s.Name) })
		if rows.MatchString(row.Name) && len(row.Sides) > 0 {
			selected = append(selected, row)
		}
	}
	return selected
}
