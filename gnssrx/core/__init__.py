"""Constants, the root exception, the kernel decorator and the plain records that the other packages share."""
