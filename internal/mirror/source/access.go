package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// deniedFor spaces out the requests for ACLs that a source refuses, since Kafka logs an error for each.
const deniedFor = time.Minute

// ACLs returns the source's ACLs, in order. It has none if it runs without an authorizer.
func (s *Source) ACLs(ctx context.Context) (rules []acl.Rule, skipped []Skipped, err error) {
	const lacks = "The source's user lacks the right to describe the cluster"
	refused := []Skipped{{"acl", "all", lacks + "."}, {"group", "unlisted ones", lacks + ", so it sees only the groups that it may describe."}}
	if at := s.aclsDenied.Load(); at != nil && time.Since(*at) < deniedFor {
		return nil, refused, nil
	}
	if ok, err := s.offers(ctx, kmsg.DescribeACLs); err != nil {
		return nil, nil, err
	} else if !ok {
		return nil, []Skipped{{"acl", "all", "The source does not list them."}}, nil
	}
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeAny
	req.Operation, req.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	err = ask(ctx, s, req, func(resp *kmsg.DescribeACLsResponse) error {
		switch err := kerr.ErrorForCode(resp.ErrorCode); {
		case denied(err):
			s.aclsDenied.Store(new(time.Now()))
			skipped = refused
		case err == nil:
			rules, skipped = rulesOf(resp.Resources)
		case !errors.Is(err, kerr.SecurityDisabled):
			return err
		}
		return nil
	})
	return rules, skipped, err
}

func rulesOf(resources []kmsg.DescribeACLsResponseResource) ([]acl.Rule, []Skipped) {
	var rules, lostDenials []acl.Rule
	var skipped []Skipped
	for _, resource := range resources {
		for _, entry := range resource.ACLs {
			user, isUser := strings.CutPrefix(entry.Principal, "User:")
			r, err := acl.Rule{
				User: user, Host: entry.Host, Op: acl.Operation(entry.Operation), Deny: entry.PermissionType != kmsg.ACLPermissionTypeAllow,
				Type: acl.ResourceType(resource.ResourceType), Name: resource.ResourceName,
				Prefixed: resource.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
			}.Canonical()
			switch {
			case !isUser:
				skipped = append(skipped, skippedRule(r, "Only User: principals have rights here."))
				r.User = acl.Everyone // Anyone may be among those whom it names.
			case err != nil:
				skipped = append(skipped, skippedRule(r, "It has no equal here: "+err.Error()+"."))
			default:
				rules = append(rules, r)
				continue
			}
			if r.Deny {
				lostDenials = append(lostDenials, r)
			}
		}
	}
	rules = slices.DeleteFunc(rules, func(r acl.Rule) bool {
		widens := !r.Deny && slices.ContainsFunc(lostDenials, func(denial acl.Rule) bool { return overlap(r, denial) })
		if widens {
			skipped = append(skipped, skippedRule(r, "A denial that cannot be copied limits it, so alone it would allow more than it did."))
		}
		return widens
	})
	slices.SortFunc(skipped, compareSkipped)
	return acl.List(nil).With(rules), skipped
}

// overlap reports whether a denial may refuse something that a rule allows.
func overlap(r, denial acl.Rule) bool {
	implied := denial.Op == acl.Describe || denial.Op == acl.DescribeConfigs
	return r.Type == denial.Type && (r.Covers(denial.Name) || denial.Covers(r.Name)) &&
		(r.User == denial.User || r.User == acl.Everyone || denial.User == acl.Everyone) &&
		(r.Op == denial.Op || denial.Op == acl.All || implied || r.Op == acl.All && denial.Op.String() != "")
}

func skippedRule(r acl.Rule, reason string) Skipped {
	verb, name := "allow", r.Name
	if r.Deny {
		verb = "deny"
	}
	if r.Prefixed {
		name += "*"
	}
	return Skipped{"acl", fmt.Sprintf("%s %s from %s %s on %s %s", verb, r.User, r.Host, kmsg.ACLOperation(r.Op), kmsg.ACLResourceType(r.Type), name), reason}
}

// Quotas returns the source's quotas for users and client IDs.
func (s *Source) Quotas(ctx context.Context) (changes []quota.Change, skipped []Skipped, err error) {
	if ok, err := s.offers(ctx, kmsg.DescribeClientQuotas); err != nil {
		return nil, nil, err
	} else if !ok {
		return nil, []Skipped{{"quota", "all", "The source does not list them. Kafka does from 2.6."}}, nil
	}
	err = ask(ctx, s, kmsg.NewPtrDescribeClientQuotasRequest(), func(resp *kmsg.DescribeClientQuotasResponse) error {
		if err := kerr.ErrorForCode(resp.ErrorCode); kerr.IsRetriable(err) {
			return err
		} else if err != nil {
			skipped = []Skipped{{"quota", "all", "Listing them needs DescribeConfigs on the cluster, and the source says " + err.Error()}}
		}
		for _, entry := range resp.Entries {
			change, left := quotaOf(entry)
			if skipped = append(skipped, left...); len(change.Values) > 0 {
				changes = append(changes, change)
			}
		}
		return nil
	})
	slices.SortFunc(skipped, compareSkipped)
	return changes, skipped, err
}

func quotaOf(entry kmsg.DescribeClientQuotasResponseEntry) (change quota.Change, skipped []Skipped) {
	var whom string
	var refusal error
	for _, part := range entry.Entity {
		name := quota.Name{Text: text(part.Name), Default: part.Name == nil}
		whom += fmt.Sprintf(" %s=%s", part.Type, name.Text)
		switch part.Type {
		case "user":
			change.Entity.User = name
		case "client-id":
			change.Entity.Client = name
		default:
			refusal = errors.New("quotas here are for users and client IDs")
		}
	}
	if refusal == nil {
		refusal = change.Check()
	}
	for _, v := range entry.Values {
		err := refusal
		if err == nil {
			err = change.Set(v.Key, v.Value)
		}
		if err != nil {
			skipped = append(skipped, Skipped{"quota", v.Key + " of" + whom, "It has no equal here: " + err.Error() + "."})
		}
	}
	return change, skipped
}

// Passwords lists the source's SCRAM users, whose passwords no request reveals.
func (s *Source) Passwords(ctx context.Context) (skipped []Skipped, err error) {
	if ok, err := s.offers(ctx, kmsg.DescribeUserSCRAMCredentials); !ok {
		return nil, err
	}
	const reason = "The source does not reveal passwords. Set one with `oncelog user add`."
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	// Null also means all users, but Kafka then fails to write a refusal, and never answers.
	req.Users = []kmsg.DescribeUserSCRAMCredentialsRequestUser{}
	err = ask(ctx, s, req, func(resp *kmsg.DescribeUserSCRAMCredentialsResponse) error {
		if denied(kerr.ErrorForCode(resp.ErrorCode)) {
			skipped = append(skipped, Skipped{"password", "all", reason})
		}
		for _, user := range resp.Results {
			skipped = append(skipped, Skipped{"password", user.User, reason})
		}
		return nil
	})
	slices.SortFunc(skipped, compareSkipped)
	return skipped, err
}
