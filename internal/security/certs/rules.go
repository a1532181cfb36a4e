package certs

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Mapping turns a certificate's subject into a user's name, as Kafka's ssl.principal.mapping.rules do.
type Mapping []rule

type rule struct {
	pattern  *regexp.Regexp // nil for DEFAULT, which keeps the subject
	template string         // for Regexp.Expand
	letters  string         // "L" for lower case, "U" for upper case, or empty
}

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:(DEFAULT)|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,\s*|$)`)
	// specials finds the escapes and references in a replacement as Java writes it.
	specials = regexp.MustCompile(`\\.|\$(?:\d|\{\w+\})?`)
)

// ParseMapping reads rules with commas between, each DEFAULT or RULE:PATTERN/REPLACEMENT/ with an optional L or U.
func ParseMapping(text string) (rules Mapping, err error) {
	for text != "" || len(rules) == 0 {
		m := ruleSyntax.FindStringSubmatch(text)
		if m == nil {
			return nil, fmt.Errorf("%.100q is not DEFAULT or RULE:PATTERN/REPLACEMENT/ with an optional L or U", text)
		}
		var r rule
		if m[1] == "" {
			if r, err = newRule(m[2], m[3], m[4]); err != nil {
				return nil, fmt.Errorf("rule %d: %w", len(rules)+1, err)
			}
		}
		rules, text = append(rules, r), text[len(m[0]):]
	}
	return rules, nil
}

func newRule(pattern, replacement, letters string) (r rule, err error) {
	// It is compiled alone first, so that a stray parenthesis cannot undo the anchors.
	if _, err = regexp.Compile(pattern); err == nil {
		r.pattern, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	if err != nil {
		return r, err
	}
	r.letters = letters
	r.template = specials.ReplaceAllStringFunc(replacement, func(special string) string {
		if special[0] == '\\' {
			return strings.ReplaceAll(special[1:], "$", "$$")
		}
		group := strings.Trim(special, "${}")
		n, notNumber := strconv.Atoi(group)
		if notNumber != nil {
			n = r.pattern.SubexpIndex(group)
		}
		if n < 0 || n > r.pattern.NumSubexp() {
			err = fmt.Errorf("%s in its replacement is not a group of its pattern", special)
		}
		return "${" + strconv.Itoa(n) + "}"
	})
	return r, err
}

// Apply returns the name that the first rule to match the whole subject gives.
func (rules Mapping) Apply(subject string) (string, error) {
	for _, r := range rules {
		if r.pattern == nil {
			return subject, nil
		}
		if match := r.pattern.FindStringSubmatchIndex(subject); match != nil {
			name := string(r.pattern.ExpandString(nil, r.template, subject, match))
			switch r.letters {
			case "L":
				name = strings.ToLower(name)
			case "U":
				name = strings.ToUpper(name)
			}
			return name, nil
		}
	}
	return "", errors.New("none of ssl.principal.mapping.rules matches its subject")
}
