package acl

import "testing"

func TestAllowAllNeedsEveryNameAndNoDenial(t *testing.T) {
	every := Rule{User: "ann", Host: Everyone, Op: Read, Type: TypeTopic, Name: Everyone}
	prefix, denial := every, every
	prefix.Prefixed = true
	denial.User, denial.Op, denial.Name, denial.Deny = Everyone, Describe, "payroll", true
	for _, c := range []struct {
		rules []Rule
		want  bool
	}{{nil, false}, {[]Rule{every}, true}, {[]Rule{prefix}, false}, {[]Rule{every, denial}, false}} {
		if got := List(nil).With(c.rules).AllowAll(&Principal{User: "ann"}, Describe, TypeTopic); got != c.want {
			t.Errorf("%+v gave %v", c.rules, got)
		}
	}
}
