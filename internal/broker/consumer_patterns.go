package broker

import (
	"regexp"
	"regexp/syntax"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

const (
	// patternBytesMax bounds a subscription's regular expression, and also its terms once its repeats are spelled out.
	patternBytesMax = 32 << 10
	// cachedPatternsMax bounds a patternCache. A full one is emptied.
	cachedPatternsMax = 64
)

// patternCache keeps the topics that patterns match in one View, so that a group's members share one search.
type patternCache struct {
	mu      sync.Mutex
	index   uint64
	matches map[string][]string
}

// match returns, in order, the topics whose whole names match a pattern. The caller must not change them.
func (c *patternCache) match(v *meta.View, pattern string) ([]string, error) {
	if pattern == "" {
		return nil, nil
	}
	c.mu.Lock()
	topics, ok := c.matches[pattern]
	ok = ok && c.index == v.Index
	c.mu.Unlock()
	if ok {
		return topics, nil
	}
	re, err := compileWhole(pattern)
	if err != nil {
		return nil, err
	}
	topics = nil
	for name := range v.Topics.All() {
		if re.MatchString(name) {
			topics = append(topics, name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.matches == nil || c.index != v.Index || len(c.matches) >= cachedPatternsMax {
		c.index, c.matches = v.Index, map[string][]string{}
	}
	c.matches[pattern] = topics
	return topics, nil
}

// compileWhole compiles a pattern in RE2's syntax, to match only a whole name.
func compileWhole(pattern string) (*regexp.Regexp, error) {
	tooLarge := fault.New(fault.InvalidPattern, "a subscription's regular expression may have at most %d bytes, also with its repeats spelled out", patternBytesMax)
	if len(pattern) > patternBytesMax {
		return nil, tooLarge
	}
	var re *regexp.Regexp
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err == nil {
		if terms(parsed) > patternBytesMax {
			return nil, tooLarge
		}
		re, err = regexp.Compile(`^(?:` + parsed.String() + `)$`)
	}
	if err != nil {
		return nil, fault.New(fault.InvalidPattern, "the subscription's regular expression is invalid: %v", err)
	}
	return re, nil
}

// terms counts an expression's characters and classes, each as often as it is repeated.
func terms(re *syntax.Regexp) (n int) {
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += terms(sub)
	}
	return max(n, 1) * max(re.Min, re.Max, 1)
}
