package ingest

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"unicode"
)

var errMayBeTotals = errors.New("the row looks like a row of totals, but its figures are not all the sums of the rows above: if it is a record, give --keep-totals")

// rowKind is what a row is, as far as its label and figures show.
type rowKind int

const (
	plainRow    rowKind = iota
	labelledRow         // it starts with a word such as Total, and is otherwise like any record
	doubtfulRow         // it is labelled, and has gaps or some of the sums
	totalsRow           // it is labelled, and holds nothing else but the sums of the rows above
)

// sums adds up each column of a table, so that a row of totals can be told from a record.
type sums struct {
	all     []float64
	section []float64 // since the last row of totals
}

// classify judges the next row, and adds it to the sums if it is a record.
func (s *sums) classify(row *splitter) rowKind {
	for len(s.all) < row.cells() {
		s.all, s.section = append(s.all, 0), append(s.section, 0)
	}
	kind := s.kindOf(row)
	if kind >= doubtfulRow {
		clear(s.section)
		return kind
	}
	for i := range row.cells() {
		if n, ok := parseAmount(row.cell(i)); ok {
			s.all[i], s.section[i] = s.all[i]+n, s.section[i]+n
		}
	}
	return kind
}

func (s *sums) kindOf(row *splitter) rowKind {
	label := 0
	for label < row.cells()-1 && isBlank(row.cell(label)) {
		label++
	}
	if !isTotalsLabel(row.cell(label)) {
		return plainRow
	}
	gaps, amounts, summed := label, 0, 0
	for i := label + 1; i < row.cells(); i++ {
		n, ok := parseAmount(row.cell(i))
		switch {
		case isBlank(row.cell(i)):
			gaps++
		case !ok:
			return labelledRow
		case n == 0 && s.all[i] == 0: // This says nothing either way.
		case nearlyEqual(n, s.all[i]) || nearlyEqual(n, s.section[i]):
			amounts, summed = amounts+1, summed+1
		default:
			amounts++
		}
	}
	switch {
	case summed > 0 && summed == amounts:
		return totalsRow
	case summed > 0 || (amounts > 0 && gaps > 0):
		return doubtfulRow
	}
	return labelledRow
}

func nearlyEqual(a, b float64) bool { return math.Abs(a-b) <= 1e-11*math.Abs(a) }

var totalsLabels = [][]byte{[]byte("total"), []byte("totals"), []byte("subtotal"), []byte("grand total"), []byte("sum")}

func isTotalsLabel(cell []byte) bool {
	cell = bytes.TrimSuffix(bytes.TrimSpace(cell), []byte{':'})
	return slices.ContainsFunc(totalsLabels, func(label []byte) bool { return len(cell) == len(label) && bytes.EqualFold(cell, label) })
}

// parseAmount reads a number such as -1,234.5 or 1.234,50 €. The last point or comma starts the
// decimals unless three digits follow it. A misreading only keeps a row of totals from being recognised.
func parseAmount(cell []byte) (n float64, ok bool) {
	sign, decimals := 1.0, -1
	for _, c := range string(cell) {
		switch {
		case c >= '0' && c <= '9':
			n, ok = n*10+float64(c-'0'), true
			if decimals >= 0 {
				decimals++
			}
		case c == '.' || c == ',':
			decimals = 0
		case (c == '-' || c == '(') && !ok:
			sign = -1
		case c != '+' && c != ')' && c != '\'' && !unicode.IsSpace(c) && !unicode.Is(unicode.Sc, c):
			return 0, false
		}
	}
	if decimals > 0 && decimals != 3 {
		n /= math.Pow10(decimals)
	}
	return sign * n, ok
}
