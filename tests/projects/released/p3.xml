<annotation><filename>p3.png</filename><object><name>owl</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>21</xmax><ymax>26</ymax></bndbox></object></annotation>
