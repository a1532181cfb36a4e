package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// chart draws, as SVG, how many times better oncelog does than the opponent of
// each row's first comparison, on a logarithmic axis.
func (r *results) chart() string {
	const (
		width, top, pitch = 860, 58, 24
		parityX, doubling = 430, 54.0
		ahead, behind     = "#1f77b4", "#d95f02"
	)
	x := func(times float64) float64 { return parityX + doubling*min(max(math.Log2(times), -2.2), 6.6) }

	var bars strings.Builder
	y := top
	for _, row := range allRows {
		for _, c := range r.Rows[row.Name].comparisons(row) {
			t := c.targets[0]
			if t.Against == "" || !c.complete || c.ours <= 0 || c.theirs <= 0 {
				continue
			}
			times, colour := c.ours/c.theirs, ahead
			if t.AtMost {
				times = 1 / times
			}
			if times < 1 {
				colour = behind
			}
			label := html.EscapeString(fmt.Sprintf("%s: %s against %s", row.Name, t.Metric.Name, t.Against))
			fmt.Fprintf(&bars, `<text x="12" y="%d">%s</text>`, y+13, label)
			fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>`,
				min(x(times), parityX), y, math.Abs(x(times)-parityX), colour)
			fmt.Fprintf(&bars, `<text x="%.1f" y="%d">%sx</text>`+"\n", max(x(times), parityX)+6, y+13, number(times))
			y += pitch
			break
		}
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, y+12)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	svg.WriteString(`<text x="12" y="22" font-size="15" font-weight="bold">How many times better oncelog does (left of 1x, it loses)</text>` + "\n")
	for times := 0.25; times <= 64; times *= 2 {
		fmt.Fprintf(&svg, `<line x1="%.1f" x2="%[1]f" y1="%d" y2="%d" stroke="#ddd"/>`, x(times), top-6, y)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle" fill="#555">%sx</text>`+"\n", x(times), top-12, number(times))
	}
	return svg.String() + bars.String() + "</svg>\n"
}
