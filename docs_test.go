package oncelog_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	code := regexp.MustCompile("(?s)```.*?```")
	link, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`[^\w -]`)
	manual := must(filepath.Glob("docs/*.md"))
	for _, page := range slices.Concat(must(filepath.Glob("*.md")), manual, must(filepath.Glob("docs/format/*.md"))) {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(string(must(os.ReadFile(page))), ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if m[2] != "" && !slices.ContainsFunc(strings.Split(string(must(os.ReadFile(target))), "\n"), func(line string) bool {
				heading := strings.TrimSpace(punctuation.ReplaceAllString(strings.ToLower(line), ""))
				return strings.HasPrefix(line, "#") && strings.ReplaceAll(heading, " ", "-") == m[2]
			}) {
				t.Errorf("%s: %s has no heading %s", page, target, m[2])
			}
		}
	}
	for _, page := range manual {
		if !strings.Contains(string(must(os.ReadFile("README.md"))), "("+filepath.ToSlash(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
}
