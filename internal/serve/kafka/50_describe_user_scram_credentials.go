package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// DescribeUserScramCredentials, v0, lists each user's mechanisms. No names means all users.

// duplicateResource is Kafka's code for a user that a request names twice.
var duplicateResource = fault.AlreadyExists.Kafka()

func describeCredentials(c *call, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) {
	users, err := c.broker.Users(c.ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminCode(err), errorMessage(err)
		return
	}
	var names []string
	for _, u := range req.Users {
		names = append(names, u.Name)
	}
	byName := map[string]*auth.User{}
	for _, u := range users {
		if byName[u.Name] = u; len(req.Users) == 0 {
			names = append(names, u.Name)
		}
	}
	repeated := repeats(names, itself)
	for _, name := range distinct(names, itself) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch u := byName[name]; {
		case repeated[name]:
			result.ErrorCode, result.ErrorMessage = duplicateResource, errorMessage(namedTwice("the user"))
		case u == nil:
			result.ErrorCode, result.ErrorMessage = fault.NotFound.Kafka(), new("there is no such user")
		default:
			for _, m := range auth.Mechanisms {
				if credential, ok := u.Credentials[m]; ok {
					result.CredentialInfos = append(result.CredentialInfos,
						kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(m), Iterations: int32(credential.Iterations)})
				}
			}
		}
		resp.Results = append(resp.Results, result)
	}
}
