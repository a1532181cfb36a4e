package ingest

import (
	"strings"
	"testing"
)

func TestTotalsAreNotRecords(t *testing.T) {
	const table = "id;who;net\nx;Ann;1.200,10\ny;Bo;-0,2\n"
	x, y := `{"id":"x","who":"Ann","net":"1.200,10"}`, `{"id":"y","who":"Bo","net":"-0,2"}`
	expect(t, table+"Total;;1.199,90 €\n", "t.csv", Options{}, x, y)
	expect(t, table+";SUM:;1199.9\n", "t.csv", Options{ID: []string{"id"}}, "x|"+x, "y|"+y)
	expect(t, table+"Subtotal;;1199,9\ny;Bo;-0,2\nSubtotal;;-0,2\nGrand total;;1199,7\n", "t.csv", Options{}, x, y, y)
	expect(t, table+"Total;;1199,9\n", "t.csv", Options{KeepTotals: true}, x, y, `{"id":"Total","who":"","net":"1199,9"}`)
}

func TestRecordsNamedTotalAreStored(t *testing.T) {
	expect(t, "kind,n\nmax,4\nsum,9\n", "t.csv", Options{}, `{"kind":"max","n":"4"}`, `{"kind":"sum","n":"9"}`)
	expect(t, "firm,land,n\nBP,UK,1\nTotal,FR,1\n", "t.csv", Options{}, `{"firm":"BP","land":"UK","n":"1"}`, `{"firm":"Total","land":"FR","n":"1"}`)
}

func TestDoubtfulTotalsAreRefused(t *testing.T) {
	for _, input := range []string{"id,who,net\nx,Ann,1\ny,Bo,2\nTotal,,4\n", "id,n,mean\nx,1,2\ny,1,4\nTotal,2,3\n"} {
		rows, err := readAll(strings.NewReader(input), "t.csv", Options{})
		if len(rows) != 2 || err == nil || !strings.Contains(err.Error(), "line 4") || !strings.Contains(err.Error(), "--keep-totals") {
			t.Errorf("%q gave %q, %v", input, rows, err)
		}
	}
}
