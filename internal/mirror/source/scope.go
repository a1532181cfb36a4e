package source

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Names returns the names of topics.
func Names(topics []Topic) []string {
	names := make([]string, len(topics))
	for i := range topics {
		names[i] = topics[i].Name
	}
	return names
}

// Narrow returns those of a source's ACLs that a mirror follows, and lists the ones that it refuses.
func Narrow(scope *meta.ACLScope, rules []acl.Rule) (followed acl.List, skipped []Skipped) {
	followed, refused := scope.Narrow(rules)
	for _, r := range refused {
		skipped = append(skipped, skippedRule(r, fmt.Sprintf("It would give a right to the local topic %q, which is not the source's.", scope.Opens(r))))
	}
	return followed, skipped
}
