# The aclnn, Ascend C and cker front ends.
