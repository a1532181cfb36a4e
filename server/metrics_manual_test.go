package server_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var updateManual = flag.Bool("update", false, "rewrite the table in docs/metrics.md")

// Many series exist only in some states, so the source is read and not a scrape.
var metricDefinition = regexp.MustCompile(`(?:sc\.(gauge|counter)\("|seconds\("oncelog_|NewDesc\("oncelog_)(\w+)",\s+"([^"]+)"`)

func TestManualAndAlertsNameTheMetricsThatExist(t *testing.T) {
	const path, heading = "../docs/metrics.md", "| Metric | Type | Meaning |\n|---|---|---|\n"
	var rows []string
	for _, file := range must(filepath.Glob("*.go")) {
		for _, m := range metricDefinition.FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
			if m[1] == "" {
				m[1] = "histogram"
			}
			rows = append(rows, fmt.Sprintf("| `oncelog_%s` | %s | %s |\n", m[2], m[1], m[3]))
		}
	}
	slices.Sort(rows)
	page := string(must(os.ReadFile(path)))
	intro, _, _ := strings.Cut(page, heading)
	want := intro + heading + strings.Join(slices.Compact(rows), "")
	if *updateManual {
		check(os.WriteFile(path, []byte(want), 0o644))
	} else if page != want {
		t.Error("docs/metrics.md is out of date; run: go test ./server -run Manual -update")
	}
	for _, name := range regexp.MustCompile(`oncelog_\w+`).FindAllString(string(must(os.ReadFile("../deploy/alerts.yaml"))), -1) {
		if !strings.Contains(want, "`"+strings.TrimSuffix(name, "_bucket")+"`") {
			t.Errorf("an alert uses %s, which is not a metric", name)
		}
	}
}
