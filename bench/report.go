package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A comparison is one line of the table: the targets that share a metric and an opponent.
type comparison struct {
	targets      []Target
	ours, theirs float64 // theirs is 1 for a target without an opponent.
	complete     bool    // Both figures were measured.
}

// comparisons returns those for which the row's first side has a figure.
func (r rowResult) comparisons(row Row) []comparison {
	var all []comparison
	for _, t := range row.Targets {
		i := slices.IndexFunc(all, func(c comparison) bool {
			return c.targets[0].Metric == t.Metric && c.targets[0].Against == t.Against
		})
		if i >= 0 {
			all[i].targets = append(all[i].targets, t)
			continue
		}
		ours, ok := r.Sides[row.Sides[0].Name].median(t.Metric)
		if !ok {
			continue
		}
		c := comparison{targets: []Target{t}, ours: ours, theirs: 1, complete: true}
		if t.Against != "" {
			c.theirs, c.complete = r.Sides[t.Against].median(t.Metric)
		}
		all = append(all, c)
	}
	return all
}

func (c comparison) meets(t Target) bool {
	if t.AtMost {
		return c.ours <= t.Bound*c.theirs || c.ours < t.OrUnder
	}
	return c.ours >= t.Bound*c.theirs
}

func (c comparison) verdicts() string {
	var parts []string
	for _, t := range c.targets {
		if t.Bound == 0 {
			continue
		}
		text, unit := "≥ ", "x"
		if t.AtMost {
			text = "≤ "
		}
		if t.Against == "" {
			unit = " " + t.Metric.Unit
		}
		text += threeDigits(t.Bound) + unit
		if t.OrUnder != 0 {
			text += " or < " + quantity(t.OrUnder, t.Metric)
		}
		switch {
		case !c.complete:
			text += ": not run"
		case c.meets(t):
			text += ": met"
		default:
			text += ": **missed**"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

// markdown returns the tables. The published ones leave out the verdicts.
func (r *results) markdown(verdicts bool) string {
	var intro, targets, costs strings.Builder
	machines := r.machines()
	for i, machine := range machines {
		if i == 0 {
			fmt.Fprintf(&intro, "Medians on %s.\n", machine)
		} else {
			fmt.Fprintf(&intro, "Machine %d has %s.\n", i+1, machine)
		}
	}
	line := func(b *strings.Builder, cells ...string) { fmt.Fprintf(b, "| %s |\n", strings.Join(cells, " | ")) }
	for _, row := range allRows {
		result, ok := r.Rows[row.Name]
		if !ok {
			continue
		}
		work := fmt.Sprintf("`%s`: %s", row.Name, row.Work)
		notes := result.notes(row)
		if i := slices.Index(machines, result.Machine); i > 0 {
			notes = append(notes, fmt.Sprint("machine ", i+1))
		}
		if len(notes) > 0 {
			work += " (" + strings.Join(notes, "; ") + ")"
		}
		for _, c := range result.comparisons(row) {
			if !c.complete && !verdicts {
				continue
			}
			t := c.targets[0]
			theirs, ratio := t.Against, ""
			if t.Against != "" && c.complete {
				if theirs += " " + quantity(c.theirs, t.Metric); c.theirs > 0 {
					ratio = number(c.ours/c.theirs) + "x"
				}
			}
			ours := quantity(c.ours, t.Metric)
			if first := row.Sides[0].Name; first != oncelogSide.Name {
				ours = first + " " + ours
			}
			cells := []string{work, t.Metric.Name, ours, theirs, ratio}
			if verdicts {
				cells = append(cells, c.verdicts())
			}
			line(&targets, cells...)
			work = ""
		}
		name := "`" + row.Name + "`"
		for _, side := range row.withRelease().Sides {
			s := result.Sides[side.Name]
			if rates := s[Rate.Name]; len(rates) > 0 {
				spread := fmt.Sprintf("%s to %s in %d", number(slices.Min(rates)), number(slices.Max(rates)), len(rates))
				if len(rates) == 1 {
					spread = "one run"
				}
				line(&costs, name, side.Name, s.cell(Rate), spread, s.cell(CPU), s.cell(Memory))
				name = ""
			}
		}
	}
	head := "| Work | Measure | oncelog | Against | Ratio |\n|---|---|--:|--:|--:|\n"
	if verdicts {
		head = "| Work | Measure | oncelog | Against | Ratio | Target |\n|---|---|--:|--:|--:|---|\n"
	}
	return intro.String() + "\n" + head + targets.String() +
		"\n| Row | Side | Rate | Range of the runs | CPU each | Anonymous memory |\n|---|---|--:|--:|--:|--:|\n" + costs.String()
}

func (r rowResult) notes(row Row) (notes []string) {
	if r.Note != "" {
		notes = append(notes, r.Note)
	}
	if r.WarmSeconds > 0 {
		notes = append(notes, fmt.Sprintf("Kafka warmed for %d s", r.WarmSeconds))
	}
	if len(row.Targets) > 0 && len(r.Sides[row.Sides[0].Name][row.Targets[0].Metric.Name]) == 1 {
		notes = append(notes, "one run")
	}
	return notes
}

func (s samples) cell(m Metric) string {
	if v, ok := s.median(m); ok {
		return quantity(v, m)
	}
	return ""
}

func quantity(v float64, m Metric) string {
	if m == Rate || m.Unit == "x" {
		return number(v) + m.Unit
	}
	return strings.TrimSpace(threeDigits(v) + " " + m.Unit)
}

// number writes v to three significant digits, with k or M when it is large.
func number(v float64) string {
	switch {
	case v >= 1e6:
		return threeDigits(v/1e6) + " M"
	case v >= 1e3:
		return threeDigits(v/1e3) + " k"
	}
	return threeDigits(v)
}

func threeDigits(v float64) string {
	if v <= 0 || math.IsInf(v, 0) || math.IsNaN(v) {
		return fmt.Sprintf("%.3g", v)
	}
	text := strconv.FormatFloat(v, 'f', max(0, 2-int(math.Floor(math.Log10(v)))), 64)
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}

func formatValues(values map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, name+" "+number(values[name]))
	}
	return strings.Join(parts, ", ")
}

// publish replaces what lies between the markers in a Markdown page, and writes
// the chart beside it.
func publish(page, table, chart string) error {
	const begin, end = "<!-- bench:begin -->\n", "<!-- bench:end -->"
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	head, rest, hasBegin := strings.Cut(string(old), begin)
	_, tail, hasEnd := strings.Cut(rest, end)
	if !hasBegin || !hasEnd {
		return fmt.Errorf("%s lacks the markers %q and %q", page, begin, end)
	}
	if err := os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", []byte(chart), 0o644); err != nil {
		return err
	}
	return os.WriteFile(page, []byte(head+begin+table+end+tail), 0o644)
}
