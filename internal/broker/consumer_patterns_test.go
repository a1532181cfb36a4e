package broker

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestAPatternIsBoundedWithItsRepeats(t *testing.T) {
	if _, err := compileWhole(strings.Repeat("orders-eu-1|", 2000) + "[a-z]{1,249}"); err != nil {
		t.Errorf("a long list of topics: %v", err)
	}
	for _, pattern := range []string{strings.Repeat("a", patternBytesMax+1), strings.Repeat("a{1000}b", 40), "a)(b"} {
		if _, err := compileWhole(pattern); !errors.Is(err, fault.InvalidPattern) {
			t.Errorf("%.20s gave %v", pattern, err)
		}
	}
}

// FuzzPattern checks that a pattern matches a name only if its longest match is the whole name.
func FuzzPattern(f *testing.F) {
	for _, pattern := range []string{"a|ab", `\Qab`, "(?i)AB", "b", "(?m)^a.$"} {
		f.Add(pattern, "ab")
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		whole, err := compileWhole(pattern)
		if err != nil {
			return
		}
		plain := regexp.MustCompile(pattern)
		plain.Longest()
		at := plain.FindStringIndex(name)
		if want := at != nil && at[0] == 0 && at[1] == len(name); whole.MatchString(name) != want {
			t.Fatalf("%q should match %q: %v", pattern, name, want)
		}
	})
}
